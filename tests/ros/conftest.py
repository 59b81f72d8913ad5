import pytest

from helpers.node_harness import NodeHarness


@pytest.fixture
def start_node(engines, tmp_path):
    """Return a function that starts a node process and returns its NodeHarness."""
    harnesses = []

    def create_harness(*arguments, **options):
        harnesses.append(NodeHarness(tmp_path, arguments, **options))
        return harnesses[-1]

    yield create_harness
    for harness in harnesses:
        harness.close()


@pytest.fixture(scope="module")
def harness(engines, tmp_path_factory):
    """Yield a connected node with default settings, which the tests of a module share."""
    shared_harness = NodeHarness(tmp_path_factory.mktemp("node"))
    yield shared_harness.connect_topics("restored/image", "occlusion/mask")
    shared_harness.close()
