//! The shape of the source: imports point one way, and one name means one type.
//!
//! A file depends on each file that it names by a `crate::`, `super::` or `self::` path, and on
//! each module that it declares. Unit tests may use anything, so they are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// Each module may use only those before it. `docs/architecture.md` lists them in this order.
const LAYERS: [&str; 18] = [
    "base", "format", "pricing", "rules", "wire", "store", "report", "render", "attest", "audit",
    "record", "recovery", "sources", "gateway", "live", "profile", "demo", "cli",
];
/// The last stands in for another module, on other systems than Linux.
const LEFT_OUT: [&str; 4] = ["tests", "testing", "simulation", "no_carrier"];

/// Such as `["audit", "trust"]`.
type Module = Vec<String>;

/// Each module's code, without comments and unit tests.
fn sources() -> BTreeMap<Module, String> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    let mut sources = BTreeMap::new();
    for entry in walkdir::WalkDir::new(root) {
        let path = entry.unwrap().into_path();
        let Some(name) = path.to_str().unwrap()[root.len()..].strip_suffix(".rs") else { continue };
        let module: Module = name.trim_end_matches("/mod").split('/').map(String::from).collect();
        if name != "main" && !module.iter().any(|part| LEFT_OUT.contains(&part.as_str())) {
            let text = fs::read_to_string(&path).unwrap();
            let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let code = product.lines().filter(|line| !line.trim_start().starts_with("//"));
            sources.insert(module, code.collect::<Vec<_>>().join("\n"));
        }
    }
    sources
}

/// The paths in `text` up to its first other character, with `a::{b, c}` spread out.
fn spread(prefix: &[String], text: &str) -> Vec<Module> {
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap_or(text.len());
    let mut path = prefix.to_vec();
    for part in text[..end].split("::") {
        match part {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" | "" => (),
            name => path.push(name.to_owned()),
        }
    }
    let Some(group) = text[end..].strip_prefix('{') else { return vec![path] };
    let group = &group[..group.find('}').unwrap()];
    assert!(!group.contains('{'), "write nested imports as separate lines: {group}");
    let items = group.split(',').map(str::trim).filter(|item| !item.is_empty());
    items.flat_map(|item| spread(&path, item)).collect()
}

fn dependencies() -> BTreeMap<Module, BTreeSet<Module>> {
    let sources = sources();
    let file_of = |path: Module| {
        let mut prefixes = (1..=path.len()).rev().map(|length| path[..length].to_vec());
        prefixes.find(|prefix| sources.contains_key(prefix))
    };
    let mut dependencies = BTreeMap::new();
    for (module, code) in &sources {
        let starts = ["crate::", "super::", "self::"].iter().flat_map(|it| code.match_indices(it));
        // A macro's `$crate` path belongs to whoever uses the macro.
        let named = starts
            .filter(|(at, _)| !code[..*at].ends_with([':', '$']))
            .flat_map(|(at, _)| spread(module, &code[at..]));
        let children = sources.keys().filter(|other| other[..other.len() - 1] == module[..]);
        let used = named.filter_map(file_of).chain(children.cloned());
        dependencies.insert(module.clone(), used.filter(|other| other != module).collect());
    }
    dependencies
}

#[test]
fn each_module_uses_only_earlier_layers() {
    let layer = |module: &Module| LAYERS.iter().position(|name| *name == module[0]).unwrap();
    let dependencies = dependencies();
    assert!(dependencies.values().map(BTreeSet::len).sum::<usize>() > 500, "no imports were found");
    for (module, used) in dependencies {
        let later: Vec<_> = used.iter().filter(|other| layer(other) > layer(&module)).collect();
        assert!(later.is_empty(), "{module:?} uses {later:?}");
    }
}

#[test]
fn no_two_public_types_share_a_name() {
    let mut homes = BTreeMap::<String, Vec<Module>>::new();
    for (module, code) in sources() {
        let after_macro = code.split("named! {").skip(1).flat_map(|rest| {
            rest.lines().map(str::trim).find(|line| line.ends_with(" {") && !line.starts_with('#'))
        });
        let declared = code.lines().filter_map(|line| {
            ["pub struct ", "pub enum ", "pub trait "].iter().find_map(|it| line.strip_prefix(it))
        });
        for rest in declared.chain(after_macro) {
            let name = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            homes.entry(name.to_owned()).or_default().push(module.clone());
        }
    }
    homes.retain(|_, modules| modules.len() > 1);
    assert!(homes.is_empty(), "{homes:?}");
}

#[test]
fn the_gateway_knows_no_store_and_tokio_stays_in_it() {
    for (module, used) in dependencies().iter().filter(|(module, _)| module[0] == "gateway") {
        let known = ["base", "format", "pricing", "rules", "wire", "gateway"];
        assert!(used.iter().all(|it| known.contains(&it[0].as_str())), "{module:?} uses {used:?}");
    }
    for (module, code) in sources() {
        assert!(module[0] == "gateway" || !code.contains("tokio::"), "{module:?} uses tokio");
    }
}

#[test]
fn the_path_of_a_call_knows_nothing_of_banks() {
    for (module, code) in sources() {
        let is_on_path =
            ["gateway", "wire"].contains(&module[0].as_str()) || module == ["live", "desk"];
        let may_know = module.last().unwrap() == "preparation";
        assert!(!is_on_path || may_know || !code.to_lowercase().contains("bank"), "{module:?}");
    }
}

#[test]
fn only_one_module_has_unsafe_code() {
    let with_unsafe = sources().into_iter().filter(|(_, code)| code.contains("unsafe_code"));
    assert!(with_unsafe.map(|(module, _)| module).eq([["live", "syscalls"]]));
}
