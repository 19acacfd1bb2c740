import pytest

from petac_imaging.refusal import Refusal
from petac_training.loop import train
from petac_training.recipe import RECIPES, load_recipe
from tests.support.small_training import small_cohort, small_recipe


def test_the_paper_recipes_hold_the_papers_values():
    dong = load_recipe("dong2019")
    assert (dong.tiling.patch, dong.tiling.overlap) == ((64, 64, 64), (18, 18, 18))
    names = ("dense_blocks", "synthetic", "absolute", "gradient")
    assert [dong.settings[name] for name in names] == [9, 1, 1, 1]
    assert (dong.settings["adversarial"], dong.settings["cycle"]) == (0.001, 0.1)  # docs/papers.md says why
    for name, kind in (("ma2024-suv", "clipped-suv"), ("ma2024-nyul", "nyul")):
        ma = load_recipe(name)
        assert (ma.training.batch, ma.training.epochs, ma.training.keep) == (25, 25, "best")
        assert (ma.tiling.patch, ma.settings["learning_rate"]) == ((1, 256, 256), 2e-4)
        assert ma.normalisation == {"kind": kind, "clip_suv": 100}


def test_a_file_saved_by_notepad_gives_the_same_recipe(tmp_path):
    path = tmp_path / "my recipe.toml"
    path.write_text((RECIPES / "dong2019.toml").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_recipe(path) == load_recipe("dong2019")


def test_a_file_changes_only_what_it_names_of_the_one_it_extends(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "ma2024-nyul"\n[training]\nbatch = 5')
    (tmp_path / "mine.toml").write_text('extends = "base.toml"\n[settings]\nwidth = 8')
    assert load_recipe(tmp_path / "mine.toml") == load_recipe("ma2024-nyul", ["training.batch=5", "settings.width=8"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "no recipe"),
        ("method = ", "not TOML"),
        ('extends = "mine.toml"', "leads back"),
        ("", "`method` is missing"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, text, said):
    if text is not None:
        (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(Refusal, match=said):
        load_recipe(tmp_path / "mine.toml")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("training.bacth=4", "`training.bacth` is not a setting. Use `training.batch`"),
        ("training.batch=0", "`training.batch` must be above 0, not 0"),
        ("training.batch=true", "`training.batch` must be a whole number"),
        ("training.keep='first'", "`training.keep` must be 'last' or 'best'"),
        ("training={steps='none',epochs='none'}", "`training` is not valid: it needs `steps`"),
        ("training.batch=2.5", "`training.batch` must be a whole number, not 2.5"),
        ("training.batch='4'", "`training.batch` must be a whole number, not '4'"),
        ("training.batch='none'", "`training.batch` must be a whole number, not 'none'"),
        ("training.seed=2026-01-02", "`training.seed` must be a whole number, not '2026-01-02'"),
        ("sampling.mirror=1", "`sampling.mirror` must be true or false, not 1"),
        ("sampling.jitter=[1,-1,1]", "`sampling.jitter` must be at least 0, not -1"),
        ("tiling.patch=[1,32,32,32]", r"`tiling.patch` must be a list of 3 values, not \[1, 32, 32, 32\]"),
        ("tiling.pach=[1,32,32]", "`tiling.pach` is not a setting. Use `tiling.patch`"),
        ("tiling.spacing_mm=[5,5,inf]", "`tiling.spacing_mm` must be a number, not inf"),
        ("training=3", "`training` must be a table"),
        ("tiling.patch=[32,32]", "`tiling.patch` must be a list of 3"),
        ("tiling.patch=[1,30,30]", "`tiling.patch` of .* does not fit"),
        ("tiling.overlap=[0,32,0]", "`tiling` is not valid: overlap"),
        ("settings.learning_rate=nan", "`settings.learning_rate` must be a number"),
        ("settings.depth=3", "`settings.depth` is not a setting"),
        ("normalisation.kind='zscore'", "`normalisation.kind` must be one of .*nyul, not 'zscore'"),
        ("normalisation.clip=3", "`normalisation.clip` is not a setting"),
        ("method='os'", "`method` must be one of"),
        ("batch", "`batch` is not a setting"),
    ],
)
def test_a_mistake_is_named_by_its_key_before_any_training(tmp_path, line, said):
    with pytest.raises(Refusal, match=said):
        train(small_recipe("ma2024-suv", 1, line), small_cohort(tmp_path / "cohort"), tmp_path / "run")
    assert not (tmp_path / "run" / "run.json").exists()
