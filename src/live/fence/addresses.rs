//! Finds the addresses of models in a child's surroundings. It is pure.

use url::Url;

use crate::format::HostPattern;
use crate::live::surroundings::Surroundings;
use crate::live::upstreams::{host_of, is_provider_variable};

const ADDRESS_ENDINGS: [&str; 3] = ["_BASE_URL", "_API_BASE", "_ENDPOINT"];
const MODEL_ENDPOINTS: [&str; 5] =
    ["completions", "embeddings", "responses", "messages", "deployments"];
/// How the variables start by which a local server is found, each with that server's usual port.
const LOCAL_SERVERS: [(&str, u16); 6] = [
    ("OLLAMA_", 11434),
    ("VLLM_", 8000),
    ("HOSTED_VLLM_", 8000),
    ("LM_STUDIO_", 1234),
    ("SGLANG_", 30000),
    ("LLAMA_CPP_", 8080),
];
#[derive(Default)]
pub struct Addresses {
    pub local_servers: Vec<HostPattern>,
    /// In a variable that some SDK reads.
    pub providers: Vec<HostPattern>,
    pub likely: Vec<HostPattern>,
}

fn urls(text: &str) -> impl Iterator<Item = Url> {
    let starts = text.match_indices("http").map(|(at, _)| &text[at..]);
    let starts = starts.filter(|rest| rest.starts_with("http://") || rest.starts_with("https://"));
    starts.filter_map(|rest| {
        rest.split(|it: char| it.is_whitespace() || "\"'`,;()<>{}\\".contains(it))
            .next()?
            .parse()
            .ok()
    })
}

fn looks_like_a_models(url: &Url) -> bool {
    let is_version = |part: &str| {
        let rest =
            part.strip_prefix('v').filter(|rest| rest.starts_with(|it: char| it.is_ascii_digit()));
        rest.is_some_and(|rest| rest.bytes().all(|it| it.is_ascii_alphanumeric()))
    };
    url.path().split('/').any(|part| is_version(part) || MODEL_ENDPOINTS.contains(&part))
}

/// The addresses that follow a word such as `base_url`, `--model-base-url` or `apiBaseUrl` closely.
fn labelled_urls(text: &str) -> impl Iterator<Item = Url> {
    let starts = text.match_indices("http").map(|(at, _)| at);
    let labelled = starts.filter(|at| {
        let start = text.floor_char_boundary(at.saturating_sub(24));
        let letters =
            text[start..*at].to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphabetic(), "");
        ["baseurl", "apibase", "endpoint"].iter().any(|word| letters.ends_with(word))
    });
    labelled.filter_map(|at| urls(text[at..].lines().next()?).next())
}

fn local_server(name: &str, value: &str) -> Option<HostPattern> {
    if name == "LLAMA_ARG_PORT" {
        return HostPattern::parse(&format!("localhost:{value}"));
    }
    let names_address =
        name == "OLLAMA_HOST" || ADDRESS_ENDINGS.iter().any(|end| name.ends_with(end));
    let (_, usual_port) =
        LOCAL_SERVERS.iter().find(|(start, _)| names_address && name.starts_with(start))?;
    let host = HostPattern::parse(value)?;
    let port = Url::parse(value).ok().and_then(|url| url.port_or_known_default());
    Some(HostPattern { port: host.port.or(port).or(Some(*usual_port)), ..host })
}

pub fn find(surroundings: &Surroundings) -> Addresses {
    let (mut found, mut likely) = (Addresses::default(), Vec::new());
    let in_other_files = surroundings.in_other_files.iter().map(|it| (&*it.name, &*it.value));
    for (name, value) in surroundings
        .variables()
        .chain(in_other_files)
        .filter(|(name, _)| !name.to_lowercase().ends_with("_proxy"))
    {
        let names_address = ADDRESS_ENDINGS.iter().any(|end| name.ends_with(end));
        match local_server(name, value) {
            Some(host) if host.is_local() => found.local_servers.push(host),
            Some(host) => found.providers.push(host),
            None if is_provider_variable(name) => found.providers.extend(
                Url::parse(value).ok().and_then(|it| host_of(&it)).or(HostPattern::parse(value)),
            ),
            None => {
                likely.extend(urls(value).filter(|url| names_address || looks_like_a_models(url)))
            }
        }
    }
    let line = surroundings.words.join(" ");
    for text in [&line].into_iter().chain(&surroundings.texts) {
        likely.extend(labelled_urls(text).chain(urls(text).filter(looks_like_a_models)));
    }
    Addresses { likely: likely.iter().filter_map(host_of).collect(), ..found }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_known_by_its_variable_its_label_or_its_path() {
        let variables = [
            ("OLLAMA_HOST", "0.0.0.0"),
            ("VLLM_BASE_URL", "https://rented.example.com/v1"),
            ("GROQ_BASE_URL", "https://a.test"),
            ("JUDGE_ENDPOINT", "https://b.test"),
            ("WEBHOOK", "https://plain.test/hook"),
        ];
        let found = find(&Surroundings {
            inherited: variables.map(|(name, value)| (name.into(), value.into())).into(),
            words: [
                "--model-base-url",
                "https://c.test",
                "model=m,x=https://d.test:8443/v1/completions,n=1",
            ]
            .map(String::from)
            .into(),
            texts: vec!["apiBaseUrl: 'https://e.test'\n# See https://docs.test/v1.2/intro".into()],
            ..Surroundings::default()
        });
        let shown =
            |hosts: Vec<HostPattern>| hosts.iter().map(|it| format!("{it} ")).collect::<String>();
        assert_eq!(shown(found.local_servers), "0.0.0.0:11434 ");
        assert_eq!(shown(found.providers), "a.test:443 rented.example.com:443 ");
        assert_eq!(shown(found.likely), "b.test:443 c.test:443 d.test:8443 e.test:443 ");
    }
}
