"""What the file keeps of one class."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from ascakit._checks import InputError

Fields = dict[str, Any]


@dataclass(frozen=True)
class Kind:
    """A class under a name that never changes. Lists of names are separated by spaces.

    Attributes
    ----------
    name : str
    cls : type
    kept : str
        The attributes that are stored as they are. The file leaves out a leading underscore, and
        ``old=new`` keeps the name in the file when an attribute is renamed.
    cached : str
        The cached properties whose values are stored, and put back in place of computing them.
    described : str
        The fields of the file that are no attributes.
    rebuilt : str
        The attributes that are no fields of the file.
    describe : callable, optional
        Gives the `described` fields, or any other, from an object and all that is saved with it.
    rebuild : callable, optional
        Gives the `rebuilt` attributes from the fields of the file.
    """

    name: str
    cls: type
    kept: str
    cached: str = ""
    described: str = ""
    rebuilt: str = ""
    describe: Callable[[Any, Sequence[Any]], Fields] | None = None
    rebuild: Callable[[Fields], Fields] | None = None

    @staticmethod
    def _attributes(names: str) -> dict[str, str]:
        pairs = (name.partition("=") for name in names.split())
        return {stored.lstrip("_"): renamed or stored for stored, _, renamed in pairs}

    @property
    def stored_names(self) -> set[str]:
        """The fields of a record."""
        return {*self._attributes(f"{self.kept} {self.cached} {self.described}")}

    @property
    def unaccounted(self) -> set[str]:
        """The attributes that only the class has, or only this kind."""
        declared = {*self._attributes(self.kept).values(), *self.rebuilt.split()}
        if not hasattr(self.cls, "__dataclass_fields__"):
            return declared ^ set(self.cls.__annotations__)
        return declared ^ {field.name for field in fields(self.cls) if field.init}

    def fields_of(self, value: Any, saved: Sequence[Any]) -> Fields:
        """Return what is stored of an object."""
        if self.unaccounted:
            raise NotImplementedError(f"The format lacks {self.name}: {sorted(self.unaccounted)}.")
        attributes = self._attributes(f"{self.kept} {self.cached}")
        # A result's own lookup hands out copies, which would hide what results share.
        kept = {name: object.__getattribute__(value, at) for name, at in attributes.items()}
        return kept | (self.describe(value, saved) if self.describe else {})

    def build(self, stored: Fields) -> Any:
        """Return the object of a record."""
        if odd := self.stored_names ^ stored.keys():
            raise InputError(f"a {self.name} lacks, or should lack, the fields {sorted(odd)}")
        attributes = {at: stored[name] for name, at in self._attributes(self.kept).items()}
        attributes |= self.rebuild(stored) if self.rebuild else {}
        value = self._made(attributes)
        vars(value).update({at: stored[name] for name, at in self._attributes(self.cached).items()})
        return value

    def _made(self, attributes: Fields) -> Any:
        return self.cls(**attributes)
