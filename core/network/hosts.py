"""Which hosts are model APIs. The proxy decrypts these and tunnels every other."""

import fnmatch
import ipaddress
import re
from collections.abc import Iterable

MODEL_HOSTS = (
    "api.anthropic.com",
    "api.openai.com",
    "*.api.openai.com",
    "chatgpt.com",
    # Google
    "generativelanguage.googleapis.com",
    "cloudcode-pa.googleapis.com",
    "aiplatform.googleapis.com",
    "*-aiplatform.googleapis.com",
    "aiplatform.*.rep.googleapis.com",
    "claude.googleapis.com",
    # Amazon. The region is spelt out, because a bare * would also match S3 buckets and the like.
    "bedrock-runtime.??-*-[0-9].amazonaws.com",
    "bedrock-runtime-fips.??-*-[0-9].amazonaws.com",
    "bedrock-runtime.??-*-[0-9].api.aws",
    "vpce-*.bedrock-runtime.??-*-[0-9].vpce.amazonaws.com",
    "bedrock-mantle.*.api.aws",
    "aws-external-anthropic.*.api.aws",
    # Microsoft
    "*.openai.azure.com",
    "*.services.ai.azure.com",
    "*.cognitiveservices.azure.com",
    "api.githubcopilot.com",
    "api.*.githubcopilot.com",
    "models.github.ai",
    # Routers
    "opencode.ai",
    "openrouter.ai",
    "ai-gateway.vercel.sh",
    "gateway.ai.cloudflare.com",
    "router.huggingface.co",
    # Other providers
    "api.cerebras.ai",
    "api.cohere.ai",
    "api.cohere.com",
    "api.deepinfra.com",
    "api.deepseek.com",
    "api.fireworks.ai",
    "api.groq.com",
    "api.kimi.com",
    "api.meta.ai",
    "api.minimax.io",
    "api.minimaxi.com",
    "api.mistral.ai",
    "api.moonshot.ai",
    "api.moonshot.cn",
    "api.perplexity.ai",
    "api.sambanova.ai",
    "api.together.ai",
    "api.together.xyz",
    "api.venice.ai",
    "api.x.ai",
    "api.xiaomimimo.com",
    "api.z.ai",
    "cli-chat-proxy.grok.com",
    "coding.dashscope.aliyuncs.com",
    "coding-intl.dashscope.aliyuncs.com",
    "dashscope.aliyuncs.com",
    "dashscope-intl.aliyuncs.com",
    "integrate.api.nvidia.com",
    "ollama.com",
    "open.bigmodel.cn",
)


class AuditedHosts:
    """The known model hosts and the user's own. `*.example.org` covers subdomains, not example.org itself."""

    def __init__(self, extra: Iterable[str] = ()) -> None:
        self._pattern = re.compile("|".join(fnmatch.translate(_plain(host)) for host in (*MODEL_HOSTS, *extra)))

    def __contains__(self, host: str) -> bool:
        return self._pattern.match(_plain(host)) is not None


def _plain(host: str) -> str:
    return host.lower().removesuffix(".")


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return _plain(host) == "localhost"
