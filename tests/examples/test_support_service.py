import runpy
from itertools import groupby
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "support_service.py"

EXPECTED = """\
Monday
  mail to acme: please pay for 'Why is it slow?'
  mail to globex: please pay for 'Where is my data?'
  mail to acme: here is the answer to 'Why is it slow?'
  globex~1 waits in 'collect' (signal)
  acme~1 waits in 'remind' (sleep)
Tuesday
  mail to acme: your report for Tuesday
Wednesday
  mail to acme: your report for Wednesday
  mail to acme: did we solve 'Why is it slow?'?
  mail to acme: ticket 1 is closed
  webhook: acme~1 succeeded
Thursday
  mail to acme: your report for Thursday
  mail to globex: ticket 1 is closed
  webhook: globex~1 succeeded
Friday
  mail to acme: your report for Friday
On the pro plan: acme~1
Tenants after erasing acme: globex
"""


def by_day(text):
    """Runs go on side by side, so the lines of one day have no fixed order."""
    return [sorted(lines) for _, lines in groupby(text.splitlines(), lambda line: line.startswith(" "))]


def test_each_mail_and_webhook_comes_once_and_on_its_day(capsys):
    runpy.run_path(str(EXAMPLE))["main"]()
    assert by_day(capsys.readouterr().out) == by_day(EXPECTED)
