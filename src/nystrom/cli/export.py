"""Export a checkpoint, after checking the exported file against the model."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli.terminal import Parser, print_summary, quiet_lightning, short_path


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, __doc__)
    parser.add_argument("--ckpt_path", required=True, help='A checkpoint file, a run id or "latest".')
    parser.add_argument("--output", type=Path, default=Path("model.onnx"), help="A .onnx or .pt2 file.")
    parser.add_switch("--raw", "Take a table's named columns, strings included, in place of one tensor. ONNX only.")
    parser.add_argument(
        "--coverage", type=float, metavar="P", help="Also give a set or bounds; 0 for none. Left out, 0.9 in ONNX."
    )
    parser.add_switch("--novelty", "Also give each row's novelty. Left out, ONNX does.", default=None)
    parser.add_quantiles_flag()
    parser.add_import_flag()
    options = parser.parse_args(arguments)

    from nystrom.inference import export
    from nystrom.model.network import restore_network
    from nystrom.workflows.checkpoints import LoadedCheckpoint

    quiet_lightning()
    network = restore_network(LoadedCheckpoint.find(options.ckpt_path).content, options.allow_import)
    asked = {name: getattr(options, name) for name in ("raw", "coverage", "novelty", "quantiles")}
    export(network, options.output, **asked)
    takes = "one array a column" if options.raw else f"(n, {', '.join(map(str, network.schema.shape))})"
    print_summary(f"Wrote {short_path(options.output)}", {"bytes": options.output.stat().st_size}, input=takes)
