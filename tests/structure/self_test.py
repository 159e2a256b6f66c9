"""Plants faults in a small tree, and expects each check to name them.

usage: self_test.py SAMPLE_CASES CXX...
"""

import json
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM, CXX = str(Path(sys.argv[1]).resolve()), sys.argv[2:]
HEADER = "include/eagervm/vm.h"
SOUND = {
    HEADER: """// Thread-safe.
#pragma once
namespace eagervm {
class Vm {
 public:
  virtual ~Vm();
  int Run(int times = Default());
  static int Default() { return sizeof(int); }
};
}
""",
    "src/vm/api/vm.cc": """#include <eagervm/vm.h>
eagervm::Vm::~Vm() = default;
int eagervm::Vm::Run(int times) { return times; }
""",
    "src/tensor/ops/layout.h": "#include <eagervm/vm.h>\n",
}


class Checks(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name)
        for name, text in SOUND.items():
            self.append(name, text)

    def append(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text + "\n")

    def expect(self, command, *faults):
        result = subprocess.run(
            [sys.executable, "-B", Path(__file__).resolve().with_name(command[0]), *command[1:]],
            cwd=self.root,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, 1 if faults else 0, result.stdout + result.stderr)
        self.assertIn(f"checked, {len(faults)} faults", result.stdout)
        for fault in faults:
            self.assertIn(fault, result.stdout)

    def exports(self, script, soname="libx.so.0.1"):
        (self.root / "x.map").write_text(script)
        link = ["-shared", "-fPIC", f"-Wl,-soname,{soname},--version-script=x.map", "-o", "libx.so"]
        subprocess.run([*CXX, "-Iinclude", "src/vm/api/vm.cc", *link], cwd=self.root, check=True)
        return ["exports.py", "include", "libx.so"]

    def test_layers(self):
        command = ["layers.py", "."]
        self.expect(command)
        self.append("src/vm/api/a.cc", '#include "tensor/ops/layout.h"')
        self.append("src/vm/api/b.cc", '#include "../../tensor/ops/layout.h"')
        self.append("include/eagervm/comm/collectives.h", '#include "tensor/ops/layout.h"')
        self.append(HEADER, "#include <eagervm/comm/collectives.h>")
        self.append("src/new/c.cc", "")
        self.append("src/torch/d.cc", '#include "tensor/ops/layout.h"')
        self.expect(
            command,
            "a.cc (vm/api) includes src/tensor/ops/layout.h (tensor/ops)",
            "b.cc (vm/api) includes src/tensor/ops/layout.h (tensor/ops)",
            "collectives.h is public, and includes the private",
            "vm.h (common) includes include/eagervm/comm/collectives.h (tensor/comm)",
            "c.cc is in no layer",
            "d.cc is an embedder, and includes the private",
        )

    def test_headers(self):
        command = ["headers.py", "include"]
        self.append("include/eagervm/mpi.h", "#include <mpi.h>")
        self.expect(command)
        self.append("include/eagervm/mute.h", "// Runs on the VM thread.\nvoid Run();")
        foreign = ["cblas.h", "mpi.h", "cuda_runtime_api.h", "eagervm/mpi.h"]
        for name in foreign:
            self.append(HEADER, f"#include <{name}>")
        self.expect(command, "mute.h does not state", *(f"vm.h includes {n}" for n in foreign))

    def test_alone(self):
        command = ["alone.py", "--absent=missing.h", "include", *CXX]
        self.append("include/eagervm/optional.h", "#include <missing.h>")
        self.expect(command)
        self.append("include/eagervm/needy.h", "#pragma once\neagervm::Vm* Make();")
        self.append("include/eagervm/unguarded.h", "struct Twice {};")
        self.append("include/eagervm/user.h", "#include <eagervm/vm.h>\n#include <eagervm/needy.h>")
        self.expect(command, "needy.h does not compile", "unguarded.h does not compile")

    def test_exported_names(self):
        everything = "EAGERVM_0.1 { global: _Z*; local: *; };"
        self.expect(self.exports(everything))
        self.append(HEADER, "namespace eagervm { void Stop(); }  // Not Secret().")
        self.append(
            "src/vm/api/vm.cc",
            "namespace eagervm { void Secret() {} void Run() {} void Stop() {} void Stop(int) {} }\n"
            "namespace absl { template <class T> void Leak() {} template void Leak<int>(); }",
        )
        leaks = ["eagervm::Secret()", "eagervm::Run()", "eagervm::Stop(int)", "absl::Leak<int>()"]
        self.expect(self.exports(everything), *(f"{name} is in no public" for name in leaks))

    def test_versions(self):
        self.append("src/vm/api/vm.cc", "namespace eagervm { void Secret() {} }")
        script = "EAGERVM_0.1 { global: *3Run*; local: *; }; EAGERVM_PRIVATE { global: %s; };"
        self.expect(self.exports(script % "*Secret*"))
        self.expect(self.exports(script % "*VmD0*"), "~Vm() does not belong in EAGERVM_PRIVATE")
        self.expect(self.exports(script % "*Secret*", "libx.so.0.2"), "lacks the version")
        self.expect(self.exports(script % "*Secret*", "libx.so"), "has no versioned soname")

    def test_cases(self):
        def listing(*selections):
            tests = [{"name": "t", "cmd": [PROGRAM, *selection]} for selection in selections]
            targets = [{"type": "executable", "name": "program", "filename": [PROGRAM]}]
            (self.root / "meson-info").mkdir(exist_ok=True)
            (self.root / "meson-info/intro-tests.json").write_text(json.dumps(tests))
            (self.root / "meson-info/intro-targets.json").write_text(json.dumps(targets))
            return ["cases.py", "."]

        self.expect(listing([], ["[.]"]))
        self.expect(listing(["--warn", "NoAssertions", "~[red]"], ["hidden"]))
        self.expect(listing([]), ": hidden")
        self.expect(listing(), ": hidden", ": tagged", ": untagged")
        self.expect(listing(["[red],[.]"]), ": untagged")
        self.expect(listing([], ["[.],[rde]"]), "t names [rde]")
        self.expect(listing([], ["[.]"], ["hiden"]), "t selects no case")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
