//! Text from evidence, made safe and short enough for a terminal.

/// Spells out the characters with which text could move a cursor, add a line or reorder one,
/// and the two that XML does not allow.
pub fn plain(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
        {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Shortens the digests in a file name that cannot fit a line. The result is a shell pattern.
fn fitted(word: &str, width: usize) -> String {
    if word.len() <= width {
        return word.to_owned();
    }
    let shorten = |piece: &str| match piece.split_at_checked(64) {
        Some((hex, rest)) if hex.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            format!("{}*{rest}", &hex[..12])
        }
        _ => piece.to_owned(),
    };
    word.split_inclusive(['/', '-']).map(shorten).collect()
}

/// The text made safe for a terminal, with its overlong file names shortened.
pub fn prepared(text: &str, width: usize) -> String {
    plain(text).split(' ').map(|word| fitted(word, width)).collect::<Vec<_>>().join(" ")
}

/// Replaces the middle of a long name with `*`, so that the result is a shell pattern.
pub fn elided(name: &str, length_max: usize) -> String {
    let characters: Vec<_> = name.chars().collect();
    if characters.len() <= length_max {
        return name.to_owned();
    }
    let (start, end) =
        (&characters[..length_max / 2], &characters[characters.len() - length_max / 2 + 1..]);
    start.iter().chain(&['*']).chain(end).collect()
}
