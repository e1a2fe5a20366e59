"""Export a checkpoint, after checking the exported file against the model."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli.terminal import Parser, print_summary, quiet_lightning, short_path


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, __doc__)
    parser.add_argument("--ckpt_path", required=True, help='A checkpoint file, a run id or "latest".')
    parser.add_argument("--output", type=Path, default=Path("model.onnx"), help="A .onnx or .pt2 file.")
    parser.add_import_flag()
    options = parser.parse_args(arguments)

    from nystrom.inference import export
    from nystrom.model.network import restore_network
    from nystrom.workflows.checkpoints import LoadedCheckpoint

    quiet_lightning()
    network = restore_network(LoadedCheckpoint.find(options.ckpt_path).content, options.allow_import)
    export(network, options.output)
    shape = ", ".join(map(str, network.schema.shape))
    print_summary(
        f"Wrote {short_path(options.output)}", {"bytes": options.output.stat().st_size}, input=f"(n, {shape})"
    )
