"""A record of what an SUV rests on."""

from dataclasses import dataclass, field

from petac_imaging.dicom.files.header import Key, named


@dataclass
class Evidence:
    used: dict[str, str] = field(default_factory=dict)  # by element: its value, and how it was taken
    lacking: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # of the command line, which would supply what is lacking

    def use(self, key: Key, value: str) -> None:
        self.used[named(key)] = value

    def lack(self, key: Key, fault: str = "is missing or zero", option: str = "") -> None:
        self.lacking.append(f"{named(key)} {fault}")
        self.options.append(option)

    def why_not(self) -> str:
        """The cause and the remedy."""
        remedy = "Export the series again with a complete header"
        if all(self.options):
            remedy = f"Supply {'it' if len(self.options) == 1 else 'them'} with {' and '.join(self.options)}"
        return f"{'; '.join(self.lacking)}. {remedy}."
