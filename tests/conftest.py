def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where tests/integration runs the presets")
