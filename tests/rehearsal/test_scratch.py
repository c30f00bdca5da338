from anchorwatch.rehearsal.scratch import Scratch
from support.real import write


def test_a_run_from_the_home_folder_leaves_its_hidden_files_and_folders_behind(tmp_path, monkeypatch):
    for name in ("persona.md", ".bashrc", ".claude.json", "letters/to-ines.md"):
        write(tmp_path / "home" / name, "text")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "home")
    scratch = Scratch(tmp_path / "scratch")
    scratch.copy_surroundings()
    assert [path.name for path in scratch.home.rglob("*")] == ["persona.md"]
