"""The one exception for input that petac will not process."""


class Refusal(Exception):
    """Input refused. `code` is stable; `message` is a sentence that names the cause, then the remedy.

    A message never holds a patient's name or ID. The command line, REST, STOW and C-STORE only render it.
    """

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message
