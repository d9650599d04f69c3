/* Files that the build puts into the program. Each ends with a NUL. */
#pragma once

extern const char embedded_playground[]; /* server/playground/index.html */
extern const char embedded_openapi[];    /* proto/openapi.json */
