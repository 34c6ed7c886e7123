"""PyTorch stays out of the process that schedules the training."""

import subprocess
import sys

SCRIPT = """
import sys
from morrow.settings import Settings
from morrow.settings.catalogue import resolve_predictors
from predictors.model import TrainingJob

settings = Settings(predictor="birnn-msoa,fastrnn,gan,cgm,anfis")
for predictor in resolve_predictors(settings):
    model = predictor.build_model(settings)
    assert model.group_jobs([TrainingJob(None, model.fixed, 0, 100)], 11)
assert "torch" not in sys.modules
"""


def test_building_models_and_grouping_jobs_does_not_import_torch():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
