"""Lists what a program may rely on, as lines of text, from the headers, the command and the Python package."""

import inspect
import re
import subprocess

import numpy as np

STABLE_HEADERS = ("kiln/kiln.h", "kiln/build.h")
COMMANDS = ("inspect", "build", "run", "bench", "verify", "export")
OWN_AND_BUILT_IN = ("kilnrt._errors", "builtins")
GROWING = ("kiln_tensor_info",)  # besides the structs that start with their size


def without_names(parameters):
    return ", ".join(re.sub(r"(?<=[ *])\w+$", "", part.strip()).strip() for part in parameters.split(","))


def fields_of(body):
    """Each field's name and type."""
    for declaration in filter(None, map(str.strip, body.split(";"))):
        if pointer := re.fullmatch(r"(.*?) ?\(\*(\w+)\)\((.*)\)", declaration):
            yield pointer[2], f"{pointer[1]} (*)({without_names(pointer[3])})"
            continue
        first, *others = declaration.split(", ")
        kind, name, array = re.fullmatch(r"(.*?)(\w+)(\[\w+\])?", first).groups("")
        for field in (name, *(other.lstrip("*") for other in others)):
            yield field, kind.strip() + array


def c(kiln):
    """The compiler supplies the numbers, and the linker proves that each function is exported."""
    text = "".join((kiln.root / "include" / header).read_text() for header in STABLE_HEADERS)
    macros = re.findall(r"^#define (KILN_\w+) (\S?)", text, re.MULTILINE)
    text = " ".join(re.sub(r"//.*|^#.*", "", text, flags=re.MULTILINE).split())
    facts = [f"c macro {name}" for name, _ in macros]
    values = [name for name, start in macros if start.isdigit() or start == "("]
    values += [name for body in re.findall(r"enum \w+ {(.*?)}", text) for name in re.findall(r"KILN_\w+", body)]
    lines = [f'printf("c value {name} = %d\\n", (int){name});' for name in values]
    for result, name, parameters in re.findall(r"KILN_API (.*?)(\w+)\((.*?)\);", text):
        facts.append(f"c function {result}{name}({without_names(parameters)})")
        lines.append(f"kept = (void (*)(void)){name};")
    for struct, body in re.findall(r"struct (\w+) {(.*?)}", text):
        fields = list(fields_of(body))
        lines += [f'printf("c field {struct}.{n} at %zu: {t}\\n", offsetof({struct}, {n}));' for n, t in fields]
        if fields[0][0] == "struct_size" or struct in GROWING:
            end = f"offsetof({struct}, {fields[-1][0]}) + sizeof((({struct} *)0)->{fields[-1][0]})"
            lines.append(f'_Static_assert({end} == sizeof({struct}), "a later field would fall into the padding");')
        else:
            lines.append(f'printf("c size {struct} = %zu\\n", sizeof({struct}));')
    source = [f"#include <{header}>" for header in (*STABLE_HEADERS, "stdio.h")]
    source += ["void (*volatile kept)(void);", "int main(void) {", *lines, "}"]
    program = kiln.folder / "facts"
    command = ["cc", "-xc", "-", f"-I{kiln.root}/include", f"-L{kiln.build}", "-lkiln-build", "-lkiln", "-o", program]
    subprocess.run([*command, f"-Wl,-rpath,{kiln.build}"], input="\n".join(source), text=True, check=True)
    facts += subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines()
    dynamic = subprocess.run(["readelf", "-d", program], capture_output=True, text=True, check=True).stdout
    return facts + [f"c soname {name}" for name in re.findall(r"\[(libkiln.*?)\]", dynamic)]


def flag(kiln):
    found = {}
    for command in COMMANDS:
        for letter, name, value in re.findall(r"^  +(-\w, )?(--[a-z-]+)( \S+)?", kiln(command, "--help").stdout, re.M):
            choices = value.split("|") if "|" in value else [" VALUE" if value else ""]
            for fact in [f"{name} {choice.strip()}".strip() for choice in choices] + [letter + name] * bool(letter):
                found.setdefault(fact, []).append(command)
    return [
        f"flag {command} {fact}"
        for fact, commands in found.items()
        for command in (["any"] if len(commands) == len(COMMANDS) else commands)
    ]


def paths_of(value, path):
    if isinstance(value, dict):
        for key, part in value.items():
            yield from paths_of(part, f"{path}.{'NAME' if path.endswith('].outputs') else key}")
    elif isinstance(value, list):
        for part in value:
            yield from paths_of(part, f"{path}[]")
    elif value is not None:
        yield f"json {path}: { {bool: 'bool', str: 'string'}.get(type(value), 'number') }"


def json(kiln):
    """These commands give every field a value."""
    demo, fixtures = kiln.root / "demo", kiln.root / "tests/cli/fixtures"
    labels = (demo / "labels.txt").read_text().split()
    for image in (demo / "images").glob("*.png"):
        (kiln.folder / "classes" / image.stem).mkdir(parents=True)
        (kiln.folder / "classes" / image.stem / image.name).write_bytes(image.read_bytes())
    model = (demo / "fashion.h5", "--device=cpu", "--tune=none", "--preprocess=tf")
    kiln("build", *model, "--precision=fp16", "--keep-float=conv2d", "--labels", demo / "labels.txt", "-o", "p")
    np.save(kiln.folder / "x.npy", np.zeros((2, 28, 28, 1), np.float32))
    np.save(kiln.folder / "y.npy", np.full((2, len(labels)), 0.1, np.float32))
    (kiln.folder / "odd.json").write_text((fixtures / "driver.json").read_text().replace('"Flatten"', '"Fold"'))
    runs = [
        ("inspect", "p"),
        ("inspect", "odd.json", "--weights", fixtures / "driver.weights.h5"),
        ("run", "p", "x.npy"),
        ("run", *model, "x.npy"),
        ("bench", "p", "--seconds=0.01", "--rate=1000", "--profile"),
        ("verify", "p", "classes", "--tolerance=1e-9"),
        ("verify", "p", "x.npy", "--expect=y.npy"),
    ]
    facts = [fact for words in runs for fact in paths_of(kiln.json(*words, "--json", status=(0, 1)), words[0])]
    return facts + list(paths_of([kiln.json("run", "p", "--stream=2x2:grey", stdin=bytes(4))], "run"))


def parameters_of(name, function):
    yield f"python {name}()"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.name != "self":
            spelled = parameter.replace(annotation=parameter.empty)
            yield f"python {name}({spelled})" + f" at {place}" * (parameter.kind == parameter.POSITIONAL_OR_KEYWORD)


def python(kiln, kilnrt):
    engine = kilnrt.build(kiln.root / "demo/fashion.h5", device="cpu", tune="none")
    examples = {kilnrt.Engine: engine, kilnrt.Context: engine.context()}
    facts = [f"python option {name}" for name in kilnrt._options.NAMES]
    for name in kilnrt.__all__:
        thing = getattr(kilnrt, name)
        if not isinstance(thing, type):
            facts += parameters_of(name, thing)
            continue
        facts += [
            f"python {name} is {base.__name__}"
            for base in thing.__bases__
            if base.__module__ in OWN_AND_BUILT_IN and base is not object
        ]
        facts += [f"python {name}.{field} at {place}" for place, field in enumerate(getattr(thing, "_fields", ()))]
        for member, value in inspect.getmembers(examples[thing]) if thing in examples else ():
            if member[0] != "_" or member == "__call__":
                facts += parameters_of(f"{name}.{member}", value) if callable(value) else [f"python {name}.{member}"]
    return facts
