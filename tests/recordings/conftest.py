import signal

import pytest

from uw_recon_ros.cli.main import main
from uw_recon_ros.recordings.processing.runner import ProcessingRunner


@pytest.fixture
def run_cli(engines, capsys, caplog, monkeypatch):
    """A function that runs `uw-recon`, asserts its exit status, and returns its output and log."""
    handlers = {signum: signal.getsignal(signum) for signum in (signal.SIGINT, signal.SIGTERM)}
    # Reuse the session's backend manager: loading one takes longer than a typical run.
    monkeypatch.setattr(ProcessingRunner, "backend_manager", engines)

    def run_command(*arguments, status=0):
        caplog.clear()
        actual_status = main(list(map(str, arguments)))
        output = "".join(capsys.readouterr()) + "\n".join(caplog.messages)
        assert actual_status == status, output
        return output

    yield run_command
    for signum, handler in handlers.items():
        signal.signal(signum, handler)
