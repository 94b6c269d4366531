//! Which protocol a request speaks.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Chat,
    Responses,
    Messages,
    /// OpenAI's older endpoint, which continues a plain prompt.
    Completions,
    Embeddings,
}

impl Protocol {
    /// Servers put many things before the endpoint, such as a version or Azure's deployment.
    pub fn at(path: &str) -> Option<Self> {
        let all =
            [Self::Chat, Self::Responses, Self::Messages, Self::Completions, Self::Embeddings];
        all.into_iter().find(|protocol| ends_with_segments(path, protocol.endpoint()))
    }

    /// How its path ends.
    pub fn endpoint(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
            Self::Completions => "completions",
            Self::Embeddings => "embeddings",
        }
    }

    pub fn provider(self) -> &'static str {
        if self == Self::Messages { "anthropic" } else { "openai" }
    }

    /// Its streams are unnamed chunks that end in `[DONE]`, and have usage only if asked for it.
    pub fn streams_chunks(self) -> bool {
        matches!(self, Self::Chat | Self::Completions)
    }

    /// The members with which a request limits its output. `n_predict` is llama.cpp's.
    pub fn limit_members(self) -> &'static [&'static str] {
        match self {
            Self::Chat => &["max_tokens", "max_completion_tokens", "n_predict"],
            Self::Completions | Self::Messages => &["max_tokens", "n_predict"],
            Self::Responses => &["max_output_tokens", "n_predict"],
            Self::Embeddings => &[],
        }
    }
}

pub fn ends_with_segments(path: &str, ending: &str) -> bool {
    path.strip_suffix(ending).is_some_and(|start| start.is_empty() || start.ends_with('/'))
}
