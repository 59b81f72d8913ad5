import json

from uw_recon_training.cli import main


def run_evaluate(capsys, *arguments):
    main(["evaluate", *map(str, arguments)])
    return json.loads(capsys.readouterr().out)


def test_shipped_bundle_improves_psnr_and_detects_fish(data_directory, engines, capsys):
    scores = run_evaluate(capsys, "--pairs", data_directory / "pairs", "--only", "restoration")
    assert scores["psnr"] > scores["psnr_raw"]
    scores = run_evaluate(capsys, "--labelled", data_directory / "labeled", "--only", "detection")
    assert scores["fish_iou"] > 0.5


def test_false_positive_scores_have_a_key_per_held_out_structure(data_directory, tmp_path, capsys):
    for name in ("site-test.txt", "site-clear-test.txt"):
        (tmp_path / name).write_text("0\n")
    dataset = "--pairs", data_directory / "pairs", "--pairs-split", tmp_path / "site"
    scores = run_evaluate(capsys, *dataset, "--only", "clear")
    assert list(scores) == ["clear_inpainted", "buoy_filled", "ladder_filled", "cone_filled"]
