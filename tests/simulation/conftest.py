import pytest

from simulation.scene import Scene


@pytest.fixture
def scene():
    scene = Scene()
    yield scene
    scene.close()
    print(*scene.world.transcript, sep="\n")
