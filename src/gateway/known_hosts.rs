//! What a host's name alone says, where it is no provider's. Providers are in `pricing/sellers.rs`.

use std::sync::LazyLock;

use wildmatch::WildMatch;

use crate::pricing::SELLERS;

/// Each must match a whole name, because several of these companies sell models under other names. A host
/// that runs its customers' code, such as a Space at `*.hf.space`, may sell models too, and is not listed.
const NO_MODEL_HOSTS: &[&str] = &[
    // Code and packages.
    "github.com",
    "api.github.com",
    "codeload.github.com",
    "ssh.github.com",
    "*.githubusercontent.com",
    "gitlab.com",
    "bitbucket.org",
    "pypi.org",
    "files.pythonhosted.org",
    "download.pytorch.org",
    "conda.anaconda.org",
    "repo.anaconda.com",
    "registry.npmjs.org",
    "registry.yarnpkg.com",
    "index.crates.io",
    "static.crates.io",
    "proxy.golang.org",
    "sum.golang.org",
    "deb.debian.org",
    "archive.ubuntu.com",
    "security.ubuntu.com",
    "ghcr.io",
    "auth.docker.io",
    "registry-1.docker.io",
    // Datasets, weights and tokenisers.
    "huggingface.co",
    "hf.co",
    "cdn-lfs*.huggingface.co",
    "cdn-lfs*.hf.co",
    "*.cdn.hf.co",
    "*.xethub.hf.co",
    "datasets-server.huggingface.co",
    "arxiv.org",
    "export.arxiv.org",
    "zenodo.org",
    "*.wikipedia.org",
    "json-schema.org",
    // Cloud storage.
    "storage.googleapis.com",
    "*.storage.googleapis.com",
    "s3.amazonaws.com",
    "s3.*.amazonaws.com",
    "*.s3.amazonaws.com",
    "*.s3.*.amazonaws.com",
    "*.s3-*.amazonaws.com",
    "*.blob.core.windows.net",
    "*.dfs.core.windows.net",
    "*.r2.cloudflarestorage.com",
    // Signing in to a cloud.
    "accounts.google.com",
    "oauth2.googleapis.com",
    "sts.googleapis.com",
    "iamcredentials.googleapis.com",
    "metadata.google.internal",
    "169.254.169.254",
    "169.254.170.2",
    "sts.amazonaws.com",
    "sts.*.amazonaws.com",
    "oidc.*.amazonaws.com",
    "portal.sso.*.amazonaws.com",
    "login.microsoftonline.com",
    // Experiment trackers and error reports.
    "wandb.ai",
    "api.wandb.ai",
    "trace.wandb.ai",
    "www.comet.com",
    "cloud.langfuse.com",
    "us.cloud.langfuse.com",
    "api.smith.langchain.com",
    "*.ingest.sentry.io",
    "*.ingest.*.sentry.io",
];
const MODEL_WORDS: [&str; 5] = ["llm", "gpt", "model", "inference", "gateway"];

pub fn sells_no_model(host: &str) -> bool {
    static PATTERNS: LazyLock<Vec<WildMatch>> =
        LazyLock::new(|| NO_MODEL_HOSTS.iter().map(|it| WildMatch::new(it)).collect());
    PATTERNS.iter().any(|pattern| pattern.matches(host))
}

pub fn suggests_an_api(host: &str) -> bool {
    let mut sellers_hosts = SELLERS.iter().flat_map(|seller| seller.hosts);
    host.ends_with(".ai")
        || host.split(['.', '-', '_']).any(|word| word.starts_with("api"))
        || MODEL_WORDS.iter().any(|word| host.contains(word))
        || sellers_hosts.any(|sellers| last_two_labels(sellers).eq(last_two_labels(host)))
}

fn last_two_labels(host: &str) -> impl Iterator<Item = &str> {
    host.rsplit('.').take(2)
}
