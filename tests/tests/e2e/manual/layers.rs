//! The updater's modules import one another as the table in `docs/architecture.md` says.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use joulebook_tests::binaries::workspace;
use regex_lite::Regex;

#[test]
fn no_module_imports_from_a_later_layer() {
    let page = fs::read_to_string(workspace().join("docs/architecture.md")).unwrap();
    let rows = Regex::new(r"(?m)^\| ([0-9]+) \| ([^|]+) \|").unwrap();
    let mut layers = BTreeMap::new();
    for (_, [layer, modules]) in rows.captures_iter(&page).map(|row| row.extract()) {
        let layer: u32 = layer.parse().unwrap();
        layers.extend(modules.split(", ").map(|module| (module.trim_matches('`'), layer)));
    }
    let layer_of = |name: &str| *layers.get(name).unwrap_or_else(|| panic!("{name} has no layer"));

    let imports = Regex::new(r"crate::(?:\{([^}]*)\}|(\w+))").unwrap();
    let (root, mut backwards) = (workspace().join("updater/src"), Vec::new());
    for file in sources(&root) {
        let file_name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let module = file_name.split(['/', '.']).next().unwrap();
        if ["lib", "main"].contains(&module) {
            continue;
        }
        let text = fs::read_to_string(&file).unwrap();
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for (_, [paths]) in imports.captures_iter(product).map(|import| import.extract()) {
            let names = paths.split(',').filter_map(|path| path.trim().split("::").next());
            let later = names.filter(|name| !name.is_empty() && layer_of(name) > layer_of(module));
            backwards.extend(later.map(|name| format!("{file_name} imports {name}")));
        }
    }
    super::assert_none(&backwards);
}

/// Tests may use anything.
fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(Result::unwrap);
    let paths = entries.filter(|it| !it.file_name().to_string_lossy().starts_with("test"));
    paths
        .flat_map(|it| if it.path().is_dir() { sources(&it.path()) } else { vec![it.path()] })
        .filter(|path| path.extension().is_some_and(|ending| ending == "rs"))
        .collect()
}
