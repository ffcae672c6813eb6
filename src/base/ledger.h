// Which files trainer may replace. A folder's ledger has a line for the name and the bytes of each file that trainer
// has written there. A file without such a line is the user's, whatever it looks like.
#pragma once

#include "base/files.h"

typedef struct {
    uint64_t size;
    uint32_t checksum;
} Signature;

// Makes the folder, and its ledger. From then on, write_file() notes in it all that it writes there.
bool start_ledger(const char *folder);
// Call it before the file has these bytes. Both do nothing in a folder without a ledger.
bool note_bytes(const char *path, Signature signature);
bool note_draft(const char *path, const char *draft);
bool read_signature(const char *path, Signature *signature);

// Whether there is no file, or one with just the bytes that trainer wrote under that name.
bool is_free_or_own(const char *path);
// The same, with an error that ends in `fix`.
bool may_replace(const char *path, const char *fix);
// The same, before writing. It also starts the ledger.
bool claim_file(const char *path, const char *fix);

// Call it after writing a file that was made from one with this signature. The second says whether trainer wrote the
// file that is there, but made it from something else.
bool note_source(const char *path, Signature source);
bool has_other_source(const char *path, Signature source);

// For a page or an export that a command names. One slip of the keyboard must not replace a model.
bool is_no_model(const char *path);

// <prefix><extension>, or the spare name <prefix>.trainer<extension> if that exists.
Path plain_or_spare(const char *prefix, const char *extension);
// The same, and also the spare name if the plain one is the user's.
Path path_sparing_others(const char *prefix, const char *extension);
#define SPARING_INFIX ".trainer"
