//! General recoveries that release 0.1.0 wrote. `verify` works each one out again from the
//! evidence, so a change to any rule that a recovery relies on makes one of these stores damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use crate::common::{Sandbox, column, project};

/// Adds the files of `testdata/recoveries/<name>.json`, which maps each path to its text.
fn unpack(sandbox: Sandbox, name: &str) -> Sandbox {
    let packed = fs::read(project(&format!("testdata/recoveries/{name}.json"))).unwrap();
    let files: BTreeMap<String, String> = serde_json::from_slice(&packed).unwrap();
    files.iter().for_each(|(path, text)| sandbox.write(path, text));
    sandbox
}

fn native_store() -> Sandbox {
    unpack(Sandbox::empty(), "native")
}

fn reference_store() -> Sandbox {
    unpack(Sandbox::with("reference"), "reference")
}

fn reference_import_store() -> Sandbox {
    unpack(Sandbox::empty(), "reference-import")
}

/// The values that a definition in the schema of `recover`'s report allows.
fn published_values(definition: &str) -> Vec<String> {
    let schema = fs::read(project("docs/schemas/recover.json")).unwrap();
    let schema: Value = serde_json::from_slice(&schema).unwrap();
    let definition = &schema["$defs"][definition];
    // Only values that have a description are listed one by one.
    let choices = definition["oneOf"].as_array().cloned().unwrap_or(vec![definition.clone()]);
    let values = choices.iter().flat_map(|choice| {
        choice["enum"].as_array().cloned().unwrap_or(vec![choice["const"].clone()])
    });
    values.map(|value| value.as_str().unwrap().to_owned()).collect()
}

/// Every value of `key` in the `list` of the stores' general manifests.
fn recorded_values(stores: &[Sandbox], list: &str, key: &str) -> BTreeSet<String> {
    let files = stores.iter().flat_map(Sandbox::files);
    let manifests = files
        .filter(|(path, _)| path.ends_with("/manifest.json"))
        .map(|(_, bytes)| serde_json::from_slice::<Value>(&bytes).unwrap())
        .filter(|manifest| manifest["version"] == "attestor-recovery@1");
    manifests.flat_map(|manifest| column(&manifest[list], key)).collect()
}

#[test]
fn every_stored_recovery_is_still_sound() {
    // The reference store's count includes its two earlier recoveries in the reference formats.
    for (sandbox, line, recoveries) in [
        (native_store(), "verify store", 4),
        (reference_store(), "verify store", 7),
        (reference_store(), "verify store --parents parents", 7),
        (reference_import_store(), "verify store", 1),
    ] {
        let report = sandbox.json(line, 0);
        assert_eq!(
            (&report["verdict"], &report["recoveries"]),
            (&json!("sound"), &json!(recoveries))
        );
    }
}

#[test]
fn in_each_dialect_the_manifests_name_every_disposition_treatment_and_irregularity() {
    // Only Inspect AI runs have `no-record`, and they have no recoveries. A native store imports
    // nothing.
    let dialects: [(&str, &[Sandbox], &[&str]); 2] = [
        ("native", &[native_store()], &["import-interrupted", "no-record"]),
        ("reference", &[reference_store(), reference_import_store()], &["no-record"]),
    ];
    for (dialect, stores, impossible) in dialects {
        let mut dispositions = published_values("Disposition");
        dispositions.retain(|disposition| !impossible.contains(&disposition.as_str()));
        // No schema lists these; docs/formats.md does.
        let irregularities =
            ["torn-tail", "overrun", "torn-bank", "no-ledger", "no-operator-segment"];
        for (list, key, expected) in [
            ("slots", "disposition", dispositions),
            ("slots", "treatment", published_values("Treatment")),
            ("acknowledged", "kind", irregularities.map(String::from).into()),
        ] {
            let expected = BTreeSet::from_iter(expected);
            assert_eq!(recorded_values(stores, list, key), expected, "{dialect} {list}: {key}");
        }
    }
}
