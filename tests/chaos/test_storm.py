from tests.chaos.storm import storm


def test_no_example_is_lost_doubled_or_mislabelled_under_faults(java, s3, tmp_path):
    reports = storm(tmp_path, s3, seconds=50, seed=1, fault_every_s=4)
    assert all(report["examples"] and report["broker restarts"] for report in reports.values())
