//! Finds the fields in the body of a multipart form, without copying it.

use std::ops::Range;

use memchr::memmem;

/// The text that starts each part. `None` if the content type is not a form's.
pub fn delimiter(content_type: &str) -> Option<String> {
    let boundary = content_type.split(';').find_map(|it| it.trim().strip_prefix("boundary="))?;
    Some(format!("--{}", boundary.trim_matches('"')))
}

/// Where the content of the field with this name is.
pub fn field(content_type: &str, body: &[u8], name: &str) -> Option<Range<usize>> {
    let between = format!("\r\n{}", delimiter(content_type)?);
    let spellings = [format!("name=\"{name}\""), format!("name={name}")];
    let mut start = 0;
    memmem::find_iter(body, &between).find_map(|end| {
        let part = std::mem::replace(&mut start, end + between.len())..end;
        let head = &body[part.clone()][..memmem::find(&body[part.clone()], b"\r\n\r\n")?];
        let mut parameters = head.split(|byte| b";\r\n".contains(byte)).map(<[u8]>::trim_ascii);
        let is_named = parameters.any(|it| spellings.iter().any(|name| it == name.as_bytes()));
        is_named.then_some(part.start + head.len() + 4..end)
    })
}
