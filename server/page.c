#include "server/page.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <string.h>

static void allow_elements(struct text_buffer *policy, const char *html, const char *opening,
                           const char *closing)
{
    text_printf(policy, "; %s-src", opening + 1);
    const char *start, *end = html;
    while ((start = strstr(end, opening)) && (start = strchr(start, '>')) &&
           (end = strstr(++start, closing))) {
        unsigned char digest[SHA256_DIGEST_LENGTH] = {0}, base64[2 * SHA256_DIGEST_LENGTH];
        policy->failed |= !SHA256((const unsigned char *)start, (size_t)(end - start), digest);
        EVP_EncodeBlock(base64, digest, sizeof digest);
        text_printf(policy, " 'sha256-%s'", (const char *)base64);
    }
}

void page_policy(struct text_buffer *policy, const char *html)
{
    text_printf(policy, "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; "
                        "form-action 'none'; frame-ancestors 'none'");
    allow_elements(policy, html, "<script", "</script>");
    allow_elements(policy, html, "<style", "</style>");
}
