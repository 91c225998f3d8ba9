import logging
import threading

import pytest
from support.file_server import FileServer


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = FileServer()
    yield server
    server.close()


@pytest.fixture(autouse=True)
def no_log_outlives_its_test():
    logger = logging.getLogger("ofa")
    handlers, level, hook = list(logger.handlers), logger.level, threading.excepthook
    yield
    logger.handlers, threading.excepthook = handlers, hook
    logger.setLevel(level)
