//! Fetches a public price list when the first call needs it, and keeps a copy for a day.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, Limited};

use super::body::OutgoingBody;
use super::client::Sender;
use crate::pricing::{
    LITELLM_COPY, ListSource, PriceBook, PriceList, price_copy_path, read_price_copy,
};
use crate::wire;

const FRESH: Duration = Duration::from_secs(24 * 3600);
const FETCH_TIMEOUT: Duration = Duration::from_secs(60);
const LIST_BYTES_MAX: usize = 64 << 20;

pub struct PriceLists {
    book: Arc<PriceBook>,
    /// Calls that come together share one fetch.
    fetched: tokio::sync::Mutex<Vec<ListSource>>,
}

/// Each list's address, and the name of its copy.
const LITELLM: (&str, &str) = (
    "https://raw.githubusercontent.com/BerriAI/litellm/main/model_prices_and_context_window.json",
    LITELLM_COPY,
);
const OPENROUTER: (&str, &str) = ("https://openrouter.ai/api/v1/models", "openrouter-prices.json");

impl PriceLists {
    pub fn new(book: Arc<PriceBook>) -> Self {
        Self { book, fetched: Default::default() }
    }

    /// Gives the book the list, or the reason why there is none. Returns a warning if an old copy had to serve.
    /// `key` is the call's own, and goes only to the host that the call is for.
    pub async fn supply(
        &self,
        source: ListSource,
        key: Option<&HeaderValue>,
        sender: &Sender,
    ) -> Option<String> {
        let mut fetched = self.fetched.lock().await;
        if fetched.contains(&source) {
            return None;
        }
        let (url, name) = match source {
            ListSource::LiteLlm => LITELLM,
            ListSource::OpenRouter => OPENROUTER,
            ListSource::Endpoints(model) => {
                let reply =
                    download(&format!("{}/{model}/endpoints", OPENROUTER.0), key, sender).await;
                self.book.supply_endpoints(model, reply.ok().as_deref());
                fetched.push(source);
                return None;
            }
        };
        let path = price_copy_path(name);
        let (list, warning) = match path.as_deref().and_then(read_price_copy) {
            Some((list, age)) if age < FRESH => (Ok(list), None),
            copy => match (fetch(url, path, sender).await, copy) {
                (Ok(list), _) => (Ok(list), None),
                (Err(cause), Some((list, age))) => {
                    let days =
                        crate::base::count((age.as_secs() / FRESH.as_secs()) as usize, "day");
                    (
                        Ok(list),
                        Some(format!(
                            "{url} could not be fetched ({cause:#}), so a copy from {days} ago prices the calls"
                        )),
                    )
                }
                (Err(cause), None) => (
                    Err(format!(
                        "{url} could not be fetched ({cause:#}); download it another way, and name it with --prices, or as prices_file in the config"
                    )),
                    None,
                ),
            },
        };
        self.book.supply(source, list);
        fetched.push(source);
        warning
    }
}

async fn download(url: &str, key: Option<&HeaderValue>, sender: &Sender) -> Result<Vec<u8>> {
    let download = async {
        let mut request = Request::get(url).header(header::ACCEPT_ENCODING, "gzip");
        if let Some(key) = key {
            request = request.header(header::AUTHORIZATION, key);
        }
        let request = request
            .header(header::USER_AGENT, "attestor")
            .body(OutgoingBody::Whole(Bytes::new()))?;
        let (head, body) =
            sender.send(request).await.map_err(|it| anyhow!(it.cause()))?.into_parts();
        ensure!(head.status.is_success(), "it answered {}", head.status);
        let body = Limited::new(body, LIST_BYTES_MAX)
            .collect()
            .await
            .map_err(|it| anyhow!(it))?
            .to_bytes();
        Ok(wire::decoded(&head.headers, &body)?.unwrap_or_else(|| body.into()))
    };
    tokio::time::timeout(FETCH_TIMEOUT, download).await.context("it took over a minute")?
}

async fn fetch(url: &str, copy: Option<PathBuf>, sender: &Sender) -> Result<PriceList> {
    let bytes = download(url, None, sender).await?;
    let list = PriceList::decode(&bytes).map_err(|reason| anyhow!(reason))?;
    // Without a copy, the list is only fetched again next time.
    let _ = copy.map(|path| write_copy(&path, &bytes));
    Ok(list)
}

fn write_copy(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.parent().context("it has no folder")?;
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    Ok(file.persist(path).map(drop)?)
}
