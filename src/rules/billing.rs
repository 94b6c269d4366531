//! Which failures a provider does not charge for.

/// Whether a request that got this status was turned away before any work was done.
///
/// Azure bills a 400 from its content filter or its input limit. 529 is Anthropic's "overloaded",
/// and could mean anything from another server.
pub fn is_free_status(status: u16, is_azure: bool, is_anthropic: bool) -> bool {
    match status {
        400 => !is_azure,
        401..=404 | 413 | 422 | 429 => true,
        529 => is_anthropic,
        _ => false,
    }
}
