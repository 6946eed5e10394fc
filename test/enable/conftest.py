import pytest

pytest.register_assert_rewrite("projects")

from projects import GENERATORS, Project, compiler_path, install_standin, tool  # noqa: E402


@pytest.fixture(scope="session")
def tidy(mezzo_build):
    return mezzo_build / "bin" / "mezzo-tidy"


@pytest.fixture(scope="session")
def standin(tidy, tmp_path_factory):
    return install_standin(tidy, tmp_path_factory)


@pytest.fixture(scope="session", autouse=True)
def own_header_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEZZO_CACHE_DIR", str(tmp_path_factory.mktemp("header-cache")))
        yield


@pytest.fixture
def project_with(standin, tmp_path):
    def make(generator="ninja", compiler="gcc"):
        options = [
            f"-G{GENERATORS[generator]}",
            f"-DCMAKE_CXX_COMPILER={compiler_path(compiler)}",
            f"-DCMAKE_PREFIX_PATH={standin}",
        ]
        if generator == "make":
            options.append(f"-DCMAKE_MAKE_PROGRAM={tool('make')}")
        return Project(tmp_path, options)

    return make


@pytest.fixture
def project(project_with):
    return project_with()


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.full) for name in names]


@pytest.fixture(params=["ninja-gcc", *slow("make-clang", "ninja-clang", "make-gcc")])
def any_project(request, project_with):
    """Under each generator and each compiler."""
    return project_with(*request.param.split("-"))


@pytest.fixture(params=["ninja-gcc", "make-clang", *slow("ninja-clang", "make-gcc")])
def each_project(request, project_with):
    """The same, and the quick suite too has both of each."""
    return project_with(*request.param.split("-"))
