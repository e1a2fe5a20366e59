import pytest
import torch

from nystrom.examples import Examples
from nystrom.few_labels import graph
from nystrom.few_labels.graph import Graph, embed, nearest_neighbors, with_class_directions


def noise(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def test_chunked_search_finds_the_true_neighbours(monkeypatch):
    monkeypatch.setattr(graph, "CHUNK_NUMBERS", 1400)
    points = noise(100, 5)
    expected = torch.cdist(points, points).square().fill_diagonal_(torch.inf).topk(4, largest=False)
    distances, indices = nearest_neighbors(points, 4)
    assert torch.equal(indices, expected.indices)
    torch.testing.assert_close(distances, expected.values, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("steps", [1.0, 4.0, 50.0])
def test_diffusion_solves_the_linear_system(steps):
    graph, values = Graph(noise(80, 3)), torch.eye(80)[:, :3].contiguous()
    system = torch.eye(80) - (1 - 1 / steps) * torch.from_numpy(graph.edges.toarray())
    expected = torch.linalg.solve(system, values) / steps
    assert (graph.diffuse(values, steps) - expected).norm() < 0.01 * expected.norm()


def test_hops_leave_out_what_has_no_path():
    near = torch.arange(11.0)[:, None]
    assert Graph(torch.cat([near, near + 100])).mean_hops(torch.tensor([0])) == 1


def test_embedding_ignores_origin_and_units():
    x, rows = noise(50, 4).double(), torch.arange(50)
    torch.testing.assert_close(embed(Examples.of(x * 1e-3 + 1e6), rows), embed(Examples.of(x), rows))


def test_very_wide_rows_keep_their_distances(monkeypatch):
    data, rows = Examples.of(noise(20, 3) @ noise(3, 5000)), torch.arange(20)
    hashed = embed(data, rows)
    monkeypatch.setattr(graph, "GRAPH_WIDTH", 5000)
    assert hashed.shape == (20, 2048)
    torch.testing.assert_close(torch.pdist(hashed), torch.pdist(embed(data, rows)), atol=0.1, rtol=0)


@pytest.mark.parametrize("width", [3, 64])
def test_the_index_finds_nearly_all_neighbours_and_never_the_row_itself(monkeypatch, width):
    points = noise(1500, 3) @ noise(3, width)
    points[:300] = points[0]
    wanted, _ = nearest_neighbors(points, 10)
    monkeypatch.setattr(graph, "EXACT_ROWS", 10)
    distances, indices = nearest_neighbors(points, 10)
    assert (indices != torch.arange(1500)[:, None]).all() and indices.equal(nearest_neighbors(points, 10)[1])
    torch.testing.assert_close(distances, (points[indices] - points[:, None]).square().sum(2))
    assert torch.isclose(distances, wanted, atol=1e-3, rtol=0.02).float().mean() > 0.97


def test_class_directions_join_a_class_across_what_varies_within_it():
    classes, x = torch.arange(300) % 3, 0.3 * noise(300, 64)
    x[:, 3:13] *= 8
    x[:, :3] += 2 * torch.eye(3)[classes]
    points = embed(Examples.of(x), torch.arange(300))
    before, after = (Graph(each).agreement(classes) for each in (points, with_class_directions(points, classes)))
    assert before < 0.6 and after > 0.8
    assert abs(Graph(points).agreement(torch.arange(300) // 100)) < 0.1
