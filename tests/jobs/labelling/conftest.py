import pytest

from tests.support.beep_model import save_beep_model
from tests.support.labelling import create_labeller as create_labeller


@pytest.fixture(scope="package")
def beep_model(tmp_path_factory):
    return save_beep_model(tmp_path_factory.mktemp("beeps"))
