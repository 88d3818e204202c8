import json

from tools.models import CHATML
from tools.templates import VARIABLES, language_cases

MESSAGES = [{"role": "user", "content": "é <|x|>"}, {"role": "assistant", "content": None}]


def seeds():
    for source in [CHATML, *(source for source, _ in language_cases())]:
        used = {name: value for name, value in VARIABLES.items() if name in source}
        yield f"{source}\0{json.dumps(used | {'messages': MESSAGES})}".encode()
