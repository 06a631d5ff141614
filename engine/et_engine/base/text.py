"""Text from a trace, made fit for a terminal."""

import re
import zlib
from functools import lru_cache
from itertools import groupby

# Control codes, line separators, the marks that reorder text, and halves of surrogate pairs.
_ACTIVE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)
_IDENTIFIER = re.compile(r"(?:\w+::)*([A-Za-z_]\w*)")
_SOURCE_FRAME = re.compile(r"(?:.*?/)??((?:[^/]+/__init__\.py|[^/]+)\(\d+\): .*)")
_BUILT_IN = re.compile(r"<built-in method (\w*) of (?:\S+\.)?(\S+) object at 0x\w+>")
_NO_CLASS = re.compile(r"type|PyCapsule|pybind11_\w+")  # What owns a function that C++ defines.
# Not a name with a number, as in `mm(3)`, nor one that goes on after its brackets, as vLLM's do.
_SIGNATURE = re.compile(r"[\w:]+(<|\((?!\d|\w*\)_)).*\)$")
_CAST = re.compile(r"\([\w: ]+\)(?=-?\d)")  # Nsight Systems writes `(int)4` for 4.
_TAG = re.compile(r" #[0-9a-f]{4}$")
# Not a call of the runtime, a node of autograd or a module such as `Linear_3`.
_SYMBOL = re.compile(r"(?!(cuda|cu|hip)[A-Z]|[A-Z][^\W_]*(Backward|_)\d+$)[A-Za-z_]\w+")
_SIZE = re.compile(r"(?<=[< ])\d\d+(?=u?l?[,>])")
_AUTOGRAD = "autograd::engine::evaluate_function: "
_BOILERPLATE = re.compile(
    r"(const|unsigned|signed|int|long|char|bool|void|true|false|lambda|instance|operator|[aA]rray"
    r"|u|ul|l|TensorIterator\w*|\w*OffsetCalculator|(Load|Store)With\w*Cast|gpu_kernel\w*|ReduceOp"
    r"|func_wrapper_t|\w*(Unary|Binary)Functor|enable_if|type|integral_constant|tuple|C)"
)
# Inductor names a file by a hash, in whichever folder is its cache. FX compiles from a string.
_GENERATED = re.compile(
    r"(?:.*[/\\])?(?:c[a-z2-7]{51}\.py|fx_generated_\w+\.py|<eval_with_key>[^/]*)\(\d+\): (.*)"
)
_LONGEST = 2000  # Characters of a name that are searched for what tells it apart.


def inert(text: str) -> str:
    """`text` with whatever a terminal would act on spelled out, as in `\\x1b`.

    Brackets are left alone: draw the result as plain text, never as markup.
    """
    if text.isprintable():
        return text
    return _ACTIVE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def without_anonymous(name: str) -> str:
    """A C++ name less its anonymous namespaces, as Kineto or Nsight Systems spells them."""
    return name.replace("(anonymous namespace)::", "").replace("<unnamed>::", "")


def is_generated(name: str) -> bool:
    """Whether a Python frame's name is that of code which Inductor or FX wrote."""
    return _GENERATED.fullmatch(name[:_LONGEST]) is not None


@lru_cache(maxsize=8192)
def short_name(name: str) -> str:
    """An inert name without the parts that all of its kind share: namespaces, parameters, paths.

    Two kernels can differ in just those parts, so a C++ name ends in a tag made from all of it.
    """
    whole, name = name, inert(name[:_LONGEST])
    if name.startswith(_AUTOGRAD):
        return f"autograd: {name.removeprefix(_AUTOGRAD)}"
    if generated := _GENERATED.fullmatch(name):
        return f"generated code: {generated[1]}"
    if frame := _SOURCE_FRAME.fullmatch(name):
        return frame[1]
    if method := _BUILT_IN.fullmatch(name):
        owner = "" if _NO_CLASS.fullmatch(method[2]) else f"{method[2]}."
        return f"<built-in {owner}{method[1] or 'C++ function'}>"
    if name.startswith("<built-in function "):
        return name.replace(" function", "", 1)
    if name.startswith("_ZN"):
        return _mangled_words(name) + _tag(whole)
    plain = _CAST.sub("", without_anonymous(name))
    if plain.startswith(("void ", "std::enable_if")) or _SIGNATURE.match(plain):
        return (_function_words(plain) or name) + _tag(whole)
    return name + _tag(whole) if len(whole) > _LONGEST else name


def short_shapes(name: str) -> str:
    """An op and its shapes in few cells: `sdpa_flash bf16[1,8,141,64]×3`."""
    short = name.removeprefix("aten::")
    short = re.sub(r"^_?scaled_dot_product(\w*?)_attention(_for_cpu)?", r"sdpa\1", short)
    runs = ((word, len(list(run))) for word, run in groupby(short.split(" ")))
    return " ".join(word if times == 1 else f"{word}×{times}" for word, times in runs)


def tag_when_cut(text: str) -> str:
    """What must follow the start of this short name, for that to name one kernel. Often nothing."""
    if found := _TAG.search(text):
        return found[0]
    return _tag(text) if _SYMBOL.fullmatch(text) else ""


def _tag(name: str) -> str:
    return f" #{zlib.crc32(name.encode(errors='replace')) & 0xFFFF:04x}"


def _function_words(signature: str) -> str:
    """A C++ signature as its function and the telling words of its template arguments."""
    signature = re.sub(r"^(void|std::enable_if<.*?>::type) ", "", signature)
    head = _IDENTIFIER.match(signature)
    if head is None:
        return ""
    rest, depth, end = signature[head.end() :], 0, 0
    for end, char in enumerate(rest):  # noqa: B007
        depth += (char == "<") - (char == ">")
        if depth == 0:
            break
    found = re.findall(r"(?<![\w#])" + _IDENTIFIER.pattern, rest[:end])
    words = dict.fromkeys(word for word in found if not _BOILERPLATE.fullmatch(word))
    if head[1] in ("Kernel", "Kernel2", "kernel", "device_kernel") and words:
        return " ".join(words)  # CUTLASS gives every kernel one of these names.
    words |= dict.fromkeys(_SIZE.findall(rest[: end + 1]))  # Last, as they tell the least.
    return f"{head[1]}<{', '.join(words)}>" if words else head[1]


def _mangled_words(name: str) -> str:
    """The identifiers of a name that the profiler could not demangle, each led by its length."""
    words, at = [], 0
    while length := re.compile(r"[1-9]\d?(?=[A-Za-z_])").search(name, at):
        at = length.end() + int(length[0])
        words.append(name[length.end() : at])
    return " ".join(dict.fromkeys(words)) or name
