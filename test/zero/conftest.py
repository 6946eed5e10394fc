def pytest_configure(config):
    config.addinivalue_line("markers", "full: too slow for the quick suite")
