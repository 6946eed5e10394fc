"""The hook, through pre-commit itself and with the manual's configuration."""

import os
import shutil

from projects import LIBRARY, MAIN, WITH_LIBRARY, run, snippet, tool

from scripts.workspace import ROOT


def git(folder, *arguments, fails=False):
    identity = ["-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    return run(tool("git"), *identity, *arguments, cwd=folder, fails=fails)


def commit_all(folder, fails=False):
    git(folder, "add", ".")
    return git(folder, "commit", "-m", "A change", fails=fails)


def test_a_commit_is_refused_until_its_program_is_converted(project, tidy, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tidy.parent}:{os.environ['PATH']}:{tool('git').parent}")
    monkeypatch.setenv("PRE_COMMIT_HOME", str(tmp_path / "pre-commit"))
    hooks = tmp_path / "hooks"
    git(tmp_path, "init", hooks)
    shutil.copy(ROOT / ".pre-commit-hooks.yaml", hooks)
    commit_all(hooks)
    configuration = snippet("yaml").replace("MEZZO_REPOSITORY", str(hooks))
    configuration = configuration.replace("MEZZO_COMMIT", git(hooks, "rev-parse", "HEAD").strip())

    project.binary = project.source / "build"
    files = {".pre-commit-config.yaml": configuration, ".gitignore": "build\n", "main.cpp": MAIN}
    project.configure(WITH_LIBRARY, files | LIBRARY)
    git(project.source, "init")
    run(tool("pre-commit"), "install", cwd=project.source)
    assert "[mezzo-scale-backward]" in commit_all(project.source, fails=True)

    project.write({".pre-commit-config.yaml": configuration + "        args: [-p, build, --fix]\n"})
    assert "files were modified by this hook" in commit_all(project.source, fails=True)
    project.write({".pre-commit-config.yaml": configuration})
    assert "Passed" in commit_all(project.source)

    project.edit("model/update.cpp", "mezzo::step(optimizer)", "optimizer.step()")
    assert "update.cpp:3:" in commit_all(project.source, fails=True)
