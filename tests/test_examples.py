"""The examples, run as their pages say."""

import re
import subprocess
import sys

from .programs import ROOT, code_blocks, environment, run, up

REFUNDS = ROOT / "examples/refunds"
OUTCOMES = "1042 refund-1042\n1043 refund-1043\n1044 refund-1044\n1045 refused: exceeds_authority\n"


def test_small_refunds_go_through_and_large_ones_wait_for_finance():
    set_up, program, approval = (code.strip() for _, code in code_blocks(REFUNDS / "README.md"))
    with up():
        for line in set_up.splitlines():
            run(line, cwd=REFUNDS)
        command = [sys.executable, *program.split()[1:]]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=REFUNDS, env=environment(), **pipes) as refunder:
            try:
                *paid, waiting = (refunder.stdout.readline() for _ in range(3))
                assert [line.split()[1] for line in paid] == ["24.90", "50.00"]
                (action,) = re.findall(r"an approver from finance: handoff approve (\w+)", waiting)
                assert "not among those" in run(["approve", action, "--yes"], status=1).stderr
                shown = run(approval.replace("ID", action), typed="y\n").stdout
                assert re.search(r'"amount": "180.00"', shown)
                rest = refunder.communicate(timeout=60)[0]
            finally:
                refunder.kill()
        assert rest.startswith(f"PAYING 180.00 USD for order 1044\n{OUTCOMES}")
        tree = run(rest.rpartition("spent: ")[2]).stdout
        assert "2000.00 USD: 254.90 spent, 1745.10 left" in tree
        assert run(program, cwd=REFUNDS).stdout.startswith(OUTCOMES)
