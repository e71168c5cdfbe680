"""A few entries of sweeps/op_db.py, and proof that it notices a fault."""

import pytest
import torch

pytestmark = pytest.mark.own_target


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    # PyTorch's test utilities would freeze these flags for every later test.
    monkeypatch.setattr(torch.backends, "disable_global_flags", lambda: None)
    from sweeps import op_db, op_db_report  # Importing the database takes seconds.

    def run(*arguments):
        log = tmp_path / "log"
        status = op_db.main([*arguments, "--log", str(log), "--dtypes", "float32,errors"])
        return status, op_db_report.read(log), op_db_report.grouped(op_db_report.read(log))

    return run


def test_entries_are_grouped_by_who_did_the_work_and_a_run_resumes(sweep):
    entries = "rot90", "t", "special.airy_ai"
    sweep(*entries, "--samples", "1")
    status, records, groups = sweep(*entries, "--samples", "2", "--resume")
    assert status == 0
    assert [list(names) for names in groups.values()] == [["rot90"], ["t"], [], ["special.airy_ai"]]
    assert records["rot90", "float32"]["counts"]["samples"] == 2
    assert records["rot90", "errors"]["counts"]["table"] > 0


def test_a_slightly_wrong_result_is_reported(sweep, monkeypatch):
    from sweeps.capture import Captured

    call = Captured.__call__
    monkeypatch.setattr(Captured, "__call__", lambda *args: call(*args) * 1.0001)
    status, records, _ = sweep("exp", "--samples", "1", "--dynamo", "0")
    assert status == 1 and records["exp", "float32"]["wrong"]
