//! Has the C compiler work out the headers' types and constants.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::dwarf::Types;
use crate::source::{SDK, Source};

const INCLUDES: [&str; 7] = [
    SDK,
    "src/nvidia/arch/nvalloc/unix/include",
    "src/common/inc",
    "kernel-open/nvidia-uvm",
    "kernel-open/common/inc",
    "src/nvidia/generated",
    "src/nvidia/interface/deprecated",
];
const HEADERS: [&str; 11] = [
    "stddef.h",
    "nvtypes.h",
    "nvos.h",
    "nv-ioctl.h",
    "nv-ioctl-numa.h",
    "nv_escape.h",
    "nv-unix-nvos-params-wrappers.h",
    "uvm_linux_ioctl.h",
    "uvm_test_ioctl.h",
    "g_allclasses.h",
    "rmapi_deprecated.h",
];
const PREFIX: &str = "gpugate_";

pub(crate) struct Headers(pub(crate) Types);

impl Headers {
    /// Macros leave no trace in the output, so each of `macros` is made an enumerator.
    pub(crate) fn compile(source: &Source<'_>, macros: &BTreeSet<&str>) -> Result<Self> {
        let mut program = String::new();
        for header in HEADERS {
            writeln!(program, "#include <{header}>")?;
        }
        for dir in ["alloc", "class", "ctrl"] {
            for header in source.files(&format!("{SDK}/{dir}"), ".h")? {
                writeln!(program, "#include <{}>", header.strip_prefix(SDK)?.display())?;
            }
        }
        for name in macros {
            writeln!(program, "#ifdef {name}\nenum {{ {PREFIX}{name} = {name} }};\n#endif")?;
        }

        let work = tempfile::tempdir().context("cannot make a temporary directory")?;
        let (input, output) = (work.path().join("headers.c"), work.path().join("headers.so"));
        fs::write(&input, program)?;
        let compiler = env::var_os("CC").unwrap_or("cc".into());
        let ran = Command::new(&compiler)
            // Linking resolves the references within the debugging information.
            .args(["-w", "-g", "-gz=none", "-fno-eliminate-unused-debug-types"])
            .args(["-shared", "-nostdlib"])
            .args(INCLUDES.iter().flat_map(|dir| ["-I".into(), source.0.join(dir)]))
            .args([input.as_path(), "-o".as_ref(), &output])
            .output()
            .with_context(|| format!("cannot run {compiler:?}; install gcc, or set CC"))?;
        let messages = String::from_utf8_lossy(&ran.stderr);
        let first = messages.lines().find(|line| line.contains("error")).unwrap_or(&messages);
        ensure!(ran.status.success(), "the headers do not compile: {first}");
        Types::read(&fs::read(output)?).context("cannot read the compiler's output").map(Self)
    }

    /// A macro's value, or an enumerator's, if this driver has it.
    pub(crate) fn constant(&self, name: &str) -> Option<u32> {
        let values = &self.0.enumerators;
        let value = values.get(&format!("{PREFIX}{name}")).or(values.get(name));
        value.and_then(|&value| value.try_into().ok())
    }
}
