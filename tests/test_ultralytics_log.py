"""`UltralyticsCallback` and results.csv, with a stand-in for the validator. tests/frameworks uses the real one."""

from types import SimpleNamespace

import pytest

import detect_eval as de


def logged_keys(folder, header):
    (folder / "results.csv").write_text(f"{header}\n")
    methods = dict.fromkeys(("init_metrics", "update_metrics", "gather_stats", "get_stats"), dict)
    validator = SimpleNamespace(args=SimpleNamespace(task="detect"), training=True, save_dir=folder, **methods)
    callback, targets = de.UltralyticsCallback(), {"boxes": [[10, 10, 50, 50]], "labels": [0]}
    callback(validator)
    callback.update([targets | {"scores": [0.9]}], [targets])
    validator.gather_stats()
    return list(validator.get_stats())


@pytest.mark.filterwarnings("error")
def test_the_metrics_are_logged_if_the_header_has_them(tmp_path):
    keys = ["metrics/F1(B)", "metrics/threshold(B)"]
    assert logged_keys(tmp_path, ",".join(["epoch", *keys])) == keys


def test_a_header_without_the_metrics_gives_a_warning(tmp_path):
    with pytest.warns(UserWarning, match=r"results\.csv"):
        assert logged_keys(tmp_path, "epoch") == []
