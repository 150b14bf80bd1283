//! Reads from a driver's source what its types do not say: which struct each request takes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use capabilities::nvidia::Version;
use regex_lite::Regex;
use walkdir::WalkDir;

pub(crate) const SDK: &str = "src/common/sdk/nvidia/inc";
const UNIX: &str = "src/nvidia/arch/nvalloc/unix";
const UVM: &str = "kernel-open/nvidia-uvm";

/// A checkout or an unpacked release of NVIDIA's open GPU kernel modules.
pub(crate) struct Source<'a>(pub(crate) &'a Path);

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants")
}

/// The first group of each match.
fn captures<'t>(text: &'t str, expression: &str) -> Vec<&'t str> {
    let matches = pattern(expression);
    matches.captures_iter(text).filter_map(|found| Some(found.get(1)?.as_str())).collect()
}

impl Source<'_> {
    fn read(&self, path: impl AsRef<Path>) -> Result<String> {
        let path = self.0.join(path);
        let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    /// The files below `dir` whose names end so, as paths from the root and in a fixed order.
    pub(crate) fn files(&self, dir: &str, ending: &str) -> Result<Vec<PathBuf>> {
        let mut files = Vec::new();
        for entry in WalkDir::new(self.0.join(dir)).sort_by_file_name() {
            let entry = entry?;
            if entry.file_name().to_string_lossy().ends_with(ending) {
                files.push(entry.path().strip_prefix(self.0)?.to_owned());
            }
        }
        Ok(files)
    }

    pub(crate) fn version(&self) -> Result<Version> {
        ensure!(
            self.0.join("version.mk").is_file() && self.0.join(SDK).is_dir(),
            "{} has no version.mk and {SDK}; name the top directory of NVIDIA's \
             open-gpu-kernel-modules source, unpacked",
            self.0.display()
        );
        let text = self.read("version.mk")?;
        let found = captures(&text, r"(?m)^NVIDIA_VERSION\s*=\s*(\S+)");
        let version = found.first().ok_or("it does not set NVIDIA_VERSION".to_owned());
        version
            .and_then(|version| version.parse())
            .map_err(|cause| anyhow!("{}: {cause}", self.0.join("version.mk").display()))
    }

    /// Every escape, with the structs to whose sizes its code holds a caller. It has `None` if
    /// there is no code for it, and no struct if the code makes no such check.
    pub(crate) fn escapes(&self) -> Result<BTreeMap<String, Option<BTreeSet<String>>>> {
        let mut escapes = BTreeMap::new();
        for header in self.files(&format!("{UNIX}/include"), ".h")? {
            let text = self.read(header)?;
            let names = captures(&text, r"#\s*define\s+(NV_ESC_\w+)");
            escapes.extend(names.into_iter().map(|name| (name.to_owned(), None)));
        }
        let files = [format!("{UNIX}/src/escape.c"), format!("{UNIX}/src/osapi.c")];
        for file in files.iter().map(String::as_str).chain(["kernel-open/nvidia/nv.c"]) {
            for case in self.read(file)?.split("case NV_ESC_").skip(1) {
                let Some((name, rest)) = case.split_once(':') else { continue };
                let code = rest.split("\n}").next().unwrap_or(rest);
                let checks = captures(code, r"(?:dataSize|arg_size) != sizeof\((\*?\w+)\)");
                let structs = checks.into_iter().map(|operand| match operand.strip_prefix('*') {
                    Some(pointer) => captures(code, &format!(r"(\w+)\s*\*{pointer}\s*[=;]"))
                        .first()
                        .map(ToString::to_string),
                    None => Some(operand.to_owned()),
                });
                let structs: Option<BTreeSet<String>> = structs.collect();
                escapes.insert(format!("NV_ESC_{name}"), Some(structs.unwrap_or_default()));
            }
        }
        Ok(escapes)
    }

    /// Every UVM ioctl that the driver acts on, its tools' and its self-tests' included.
    pub(crate) fn uvm_ioctls(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::from(["UVM_DEINITIALIZE".to_owned()]);
        for file in ["uvm.c", "uvm_tools.c", "uvm_test.c"] {
            let text = self.read(format!("{UVM}/{file}"))?;
            let routed = captures(&text, r"UVM_ROUTE_CMD_\w+\(\s*(UVM_\w+)");
            ensure!(!routed.is_empty(), "{UVM}/{file} routes no ioctl; upgrade gpugate");
            names.extend(routed.into_iter().map(str::to_owned));
        }
        Ok(names)
    }

    /// The struct of each control that the driver implements, by its number.
    pub(crate) fn implemented_controls(&self) -> Result<BTreeMap<u32, String>> {
        let method = pattern(r"^\s*0x(\w+)u,\s*/\*paramSize=\*/\s*sizeof\((\w+)\)");
        let mut structs = BTreeMap::new();
        for file in self.files("src/nvidia/generated", "_nvoc.c")? {
            for entry in self.read(file)?.split("/*methodId=*/").skip(1) {
                let head = entry.split("/*pClassInfo").next().unwrap_or(entry);
                if let Some(found) = method.captures(head) {
                    structs.insert(u32::from_str_radix(&found[1], 16)?, found[2].to_owned());
                }
            }
        }
        ensure!(!structs.is_empty(), "src/nvidia/generated lists no control; upgrade gpugate");
        Ok(structs)
    }

    /// The struct that the comment beside a control's definition names. Older controls, which the
    /// driver converts to newer ones, are found only here.
    pub(crate) fn declared_controls(&self) -> Result<BTreeMap<String, String>> {
        let definition = pattern(r"^#define\s+(\w+)\s.*\| (\w+)_MESSAGE_ID");
        let mut structs = BTreeMap::new();
        for header in self.files(&format!("{SDK}/ctrl"), ".h")? {
            let text = self.read(header)?;
            let lines = text.lines().filter(|line| line.contains("finn: Evaluated"));
            let found = lines.filter_map(|line| definition.captures(line));
            structs.extend(found.map(|found| (found[1].to_owned(), found[2].to_owned())));
        }
        Ok(structs)
    }

    /// Every class that can be allocated, with the struct that it takes.
    pub(crate) fn classes(&self) -> Result<BTreeMap<String, Option<String>>> {
        const LIST: &str = "src/nvidia/src/kernel/rmapi/resource_list.h";
        let entry = pattern(
            r"(?s)External Class\s*\*/\s*(\w+).*?Alloc Param Info\s*\*/\s*RS_\w+(?:\((\w+)\))?",
        );
        let classes: BTreeMap<_, _> = entry
            .captures_iter(&self.read(LIST)?)
            .map(|found| (found[1].to_owned(), found.get(2).map(|name| name.as_str().to_owned())))
            .collect();
        ensure!(!classes.is_empty(), "{LIST} lists no class; upgrade gpugate");
        Ok(classes)
    }
}
