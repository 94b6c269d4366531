//! Who sells model calls at which address, and under which keys a price list has their prices.
//!
//! This one table decides which hosts the fence opens, and which entry prices a call. A new provider that
//! speaks a known protocol needs only a line here.

use std::sync::LazyLock;

use wildmatch::WildMatch;

use crate::base::{Label, Money, label};

#[derive(Debug)]
pub struct Seller {
    /// `*` stands for any text.
    pub hosts: &'static [&'static str],
    /// What its paid paths have in them. Its other paths, such as those of a login, cost nothing.
    paid_paths: &'static str,
    /// Its name in a price list: the prefix of its keys, and part of its entries' `litellm_provider`.
    pub name: &'static str,
    quirks: &'static [Quirk],
}

#[derive(Debug, PartialEq)]
pub enum Quirk {
    /// It puts the usage in a Chat stream without being asked. Mistral rejects the request for it.
    ReportsUsageUnasked,
    /// It rejects `max_tokens` for newer models. Other servers ignore `max_completion_tokens`.
    WantsCompletionLimit,
    /// It bills a reply that breaks its guidelines, which comes as a 403.
    BillsForbidden,
    /// A request's output limit does not cover the model's reasoning.
    ReasonsBeyondLimit,
    /// Its replies state what it charges, which may be less than its list says.
    StatesCharge,
    /// A data zone costs more, and nothing in a call shows whether one served it.
    HidesZone,
}

const OPENAI: &str = "openai";
const AZURE: &str = "azure";
const AZURE_AI: &str = "azure_ai";
const MANTLE: &str = "bedrock_mantle";
const VERTEX: &str = "vertex_ai";
const BEDROCK: &str = "bedrock";
pub const OPENROUTER: &str = "openrouter";

const fn seller(name: &'static str, hosts: &'static [&'static str]) -> Seller {
    Seller { hosts, paid_paths: "", name, quirks: &[] }
}

impl Seller {
    const fn under(self, paid_paths: &'static str) -> Self {
        Self { paid_paths, ..self }
    }

    const fn with(self, quirks: &'static [Quirk]) -> Self {
        Self { quirks, ..self }
    }

    pub fn at(host: &str) -> Option<&'static Self> {
        static PATTERNS: LazyLock<Vec<(&str, WildMatch, &Seller)>> = LazyLock::new(|| {
            let hosts =
                SELLERS.iter().flat_map(|seller| seller.hosts.iter().map(move |it| (it, seller)));
            hosts.map(|(host, seller)| (domain_of(host), WildMatch::new(host), seller)).collect()
        });
        // Every call asks this, and nearly every pattern fails on its last byte.
        let may_fit = |domain: &str| {
            domain.as_bytes().last() == host.as_bytes().last() && host.ends_with(domain)
        };
        PATTERNS
            .iter()
            .find(|(domain, pattern, _)| may_fit(domain) && pattern.matches(host))
            .map(|it| it.2)
    }

    pub fn may_charge_for(&self, path: &str) -> bool {
        path.contains(self.paid_paths)
    }
}

pub const SELLERS: &[Seller] = {
    use Quirk::*;
    &[
        seller(OPENAI, &["api.openai.com", "*.api.openai.com"]).with(&[WantsCompletionLimit]),
        seller(
            "anthropic",
            &["api.anthropic.com", "aws-external-anthropic.*.api.aws", "claude.googleapis.com"],
        )
        .under("/v1/"),
        seller(AZURE, &["*.openai.azure.com", "*.cognitiveservices.azure.com"])
            .with(&[WantsCompletionLimit, HidesZone]),
        seller(AZURE_AI, &["*.services.ai.azure.com", "*.models.ai.azure.com"])
            .with(&[WantsCompletionLimit, HidesZone]),
        seller("gemini", &["generativelanguage.googleapis.com"]),
        seller(
            VERTEX,
            &[
                "aiplatform.googleapis.com",
                "*-aiplatform.googleapis.com",
                "aiplatform.*.rep.googleapis.com",
            ],
        ),
        seller(
            BEDROCK,
            &["bedrock-runtime.*.amazonaws.com", "bedrock-runtime-fips.*.amazonaws.com"],
        ),
        // These speak protocols of their own, so what may cost money there is refused.
        seller(BEDROCK, &["bedrock.*.amazonaws.com"]).under("-job"),
        seller(BEDROCK, &["bedrock-agent-runtime.*.amazonaws.com"]),
        seller("sagemaker", &["runtime.sagemaker.*.amazonaws.com"]),
        seller(MANTLE, &["bedrock-mantle.*.api.aws"]),
        seller(OPENROUTER, &["openrouter.ai"]).with(&[ReportsUsageUnasked, StatesCharge]),
        seller("groq", &["api.groq.com"]),
        seller("together_ai", &["api.together.xyz", "api.together.ai"]),
        seller("fireworks_ai", &["api.fireworks.ai"]),
        seller("deepinfra", &["api.deepinfra.com"]),
        seller("deepseek", &["api.deepseek.com"]),
        seller("perplexity", &["api.perplexity.ai"]),
        seller("mistral", &["api.mistral.ai", "api.*.mistral.ai", "codestral.mistral.ai"])
            .with(&[ReportsUsageUnasked]),
        seller("cerebras", &["api.cerebras.ai"]),
        seller("sambanova", &["api.sambanova.ai"]),
        seller("moonshot", &["api.moonshot.ai"]),
        seller("meta", &["api.meta.ai"]),
        seller("xai", &["api.x.ai", "*.api.x.ai"]).with(&[BillsForbidden, ReasonsBeyondLimit]),
        seller("lambda_ai", &["api.lambda.ai"]),
        seller("minimax", &["api.minimax.io"]),
        seller("nebius", &["api.studio.nebius.ai", "api.tokenfactory.nebius.com"]),
        seller("baseten", &["inference.baseten.co"]),
        seller("nvidia_nim", &["integrate.api.nvidia.com"]),
        seller("vercel_ai_gateway", &["ai-gateway.vercel.sh"]),
        seller("novita", &["api.novita.ai"]),
        seller("zai", &["api.z.ai"]),
        seller("dashscope", &["dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"])
            .with(&[ReasonsBeyondLimit]),
        seller("cloudflare", &["api.cloudflare.com"]).under("/ai/"),
        seller("cohere", &["api.cohere.com", "api.cohere.ai"]),
        seller("huggingface", &["router.huggingface.co"]),
    ]
};

/// The longest run of whole labels in which every host that fits the pattern ends.
fn domain_of(pattern: &str) -> &str {
    let after_star = pattern.rsplit_once('*').and_then(|(_, rest)| rest.split_once('.'));
    after_star.map_or(pattern, |(_, domain)| domain)
}

/// A model's name at OpenRouter, without an ending that only chooses its seller or adds a search.
pub fn without_route(model: &str) -> &str {
    match model.rsplit_once(':') {
        Some((rest, "nitro" | "floor" | "exacto" | "online")) => without_route(rest),
        _ => model,
    }
}

/// Where a call is bought, as far as that decides its price.
#[derive(Clone, Copy, Debug, Default)]
pub struct Market {
    /// `None` for a host that is not in the table, such as a company's proxy.
    pub seller: Option<&'static Seller>,
    /// Unless it is the seller's global one.
    pub region: Option<Label>,
}

/// The member of a list's entry by which a region multiplies its prices.
pub struct Uplift {
    pub member: String,
    /// Whether the region may cost more even if the entry lacks the member.
    pub is_always_due: bool,
}

impl Market {
    pub fn of(host: &str, path: &str) -> Self {
        let seller = Seller::at(host);
        let region = match seller.map(|it| it.name) {
            Some(OPENAI) => host.strip_suffix(".api.openai.com"),
            Some(BEDROCK | MANTLE) => host.split('.').nth(1),
            Some(VERTEX) => {
                let in_path = path.split('/').skip_while(|part| *part != "locations").nth(1);
                in_path.or(host.strip_suffix("-aiplatform.googleapis.com"))
            }
            _ => None,
        };
        Self { seller, region: region.filter(|it| *it != "global" && it.len() < 64).map(label) }
    }

    pub fn name(self) -> &'static str {
        self.seller.map_or("", |seller| seller.name)
    }

    pub fn has(self, quirk: Quirk) -> bool {
        self.seller.is_some_and(|seller| seller.quirks.contains(&quirk))
    }

    /// The keys that may price the model here, best first. A bare name counts only if its entry is this seller's.
    pub fn keys(self, model: &str) -> Vec<String> {
        let Some(Seller { name, .. }) = self.seller else { return vec![model.into()] };
        let model = match *name {
            "gemini" => model.trim_start_matches("models/"),
            VERTEX => model.trim_start_matches("google/"),
            OPENROUTER => without_route(model),
            _ => model,
        };
        let regional = self.region.map(|region| format!("{name}/{region}/{model}"));
        let resold = (*name == AZURE_AI).then(|| format!("{AZURE}/{model}"));
        // A fine-tuned model, `ft:BASE:OWNER::ID`, is listed as `ft:BASE`.
        let base = model.strip_prefix("ft:").and_then(|rest| rest.split_once(':'));
        let tuned = base.map(|(base, _)| format!("ft:{base}"));
        let plain = [format!("{name}/{model}"), model.into()];
        regional.into_iter().chain(plain).chain(resold).chain(tuned).collect()
    }

    /// How its keys start. Azure's two kinds of host both sell OpenAI's models, at the same prices.
    pub fn family(self) -> &'static str {
        if self.name() == AZURE_AI { AZURE } else { self.name() }
    }

    /// Whether it runs OpenAI's own API, with its free endpoints.
    pub fn is_openais(self) -> bool {
        matches!(self.family(), OPENAI | AZURE)
    }

    /// Whether a Chat stream has its usage without being asked for it.
    pub fn reports_usage_unasked(self, model: &str) -> bool {
        let is_mistrals = || model.to_ascii_lowercase().contains("stral");
        self.has(Quirk::ReportsUsageUnasked) || (self.name() == AZURE_AI && is_mistrals())
    }

    /// Its fee for a web search, whatever the model. Lists lack it for some, and give others an older tool's.
    pub fn search_fee(self) -> Option<Money> {
        match self.family() {
            OPENAI | "anthropic" => Some(Money::new(1, 2)),
            AZURE => Some(Money::new(14, 3)),
            _ => None,
        }
    }

    pub fn uplift(self) -> Option<Uplift> {
        let (member, is_always_due) = match (self.name(), self.region?.as_str()) {
            (OPENAI, "gov") => ("fedramp_uplift_multiplier".into(), true),
            (OPENAI, region) => (format!("regional_processing_uplift_multiplier_{region}"), true),
            (VERTEX, _) => ("regional_endpoint_uplift_multiplier".into(), false),
            _ => return None,
        };
        Some(Uplift { member, is_always_due })
    }
}
