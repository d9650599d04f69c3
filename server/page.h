/* The Content-Security-Policy of the built-in page. */
#pragma once

#include "engine/base/text_buffer.h"

/* Appends a policy that allows the page's own <script> and <style> elements, by their hashes, and
 * requests to the daemon. Markup that slipped in from a model's output could run nothing. */
void page_policy(struct text_buffer *policy, const char *html);
