//! Which protocol a request speaks.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Chat,
    Responses,
    Messages,
}

impl Protocol {
    pub fn at(endpoint: &str) -> Option<Self> {
        [Self::Chat, Self::Responses, Self::Messages]
            .into_iter()
            .find(|protocol| protocol.endpoint() == endpoint)
    }

    /// Its path after `/v1/`.
    pub fn endpoint(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    pub fn provider(self) -> &'static str {
        if self == Self::Messages { "anthropic" } else { "openai" }
    }
}
