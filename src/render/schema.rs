//! JSON Schemas, generated from the types that are printed.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde_json::json;

use super::print::View;

/// The schema of a report, with its `schema` key.
pub fn of<V: View + JsonSchema>() -> Schema {
    let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
    let mut schema = generator.into_root_schema_for::<V>();
    let members = schema.ensure_object();
    members.insert("title".into(), V::SCHEMA.into());
    members.entry("properties").or_insert(json!({}))["schema"] = json!({ "const": V::SCHEMA });
    if let Some(required) = members.entry("required").or_insert(json!([])).as_array_mut() {
        required.insert(0, "schema".into());
    }
    schema
}

/// The schema of a file that attestor also reads.
pub fn of_file<T: JsonSchema>() -> Schema {
    schemars::schema_for!(T)
}
