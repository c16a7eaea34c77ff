"""The one exception that stands for a mistake the user can mend."""


class InputError(ValueError):
    """Bad input. The message names the file or setting and the cause; the command prints it as it is."""
