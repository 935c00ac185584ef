import pytest

from simulation.scene import Scene


@pytest.fixture
def scene():
    scene = Scene()
    yield scene
    print(*scene.world.transcript, sep="\n")
