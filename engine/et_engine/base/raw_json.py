"""Split a JSON array into the texts of its entries. The workers that decode need no more."""

import msgspec

raw_entries = msgspec.json.Decoder(list[msgspec.Raw]).decode
