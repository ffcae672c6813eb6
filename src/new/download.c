#include "new/download.h"

#include "base/process.h"
#include "base/text.h"
#include "base/write.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { MOST_DOWNLOAD_SECONDS = 6 * 3600, MOST_CHECKSUM_SECONDS = 600 };

static const char *variable(const char *name) {
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static bool find_cache(Path *folder) {
    const char *cache = variable("XDG_CACHE_HOME"), *home = variable("HOME");
    if (!cache && !home)
        return fail("there is no folder for downloads; set HOME or XDG_CACHE_HOME, or name a file with --weights");
    return path_format(folder, "%s%s/trainer", cache ? cache : home, cache ? "" : "/.cache");
}

static bool run_tool(const char *const *arguments, double seconds, ProgramResult *result) {
    if (!run_program(arguments, seconds, result))
        return false;
    const char *errors = trim(result->errors);
    return result->status == 0 ||
           (errors[0] ? fail("%s", errors) : fail("%s ended with status %d", arguments[0], result->status));
}

// The Python package names its interpreter, since it must work where curl and sha256sum are not installed.
#define PYTHON variable("TRAINER_PYTHON")
#define PYTHON_TOOL(...) ((const char *const[]){PYTHON, "-I", variable("TRAINER_PYTHON_TOOLS"), __VA_ARGS__, NULL})

static bool check_sha256(const char *path, const Download *download) {
    ProgramResult result;
    const char *const sha256sum[] = {"sha256sum", "--", path, NULL};
    if (!run_tool(PYTHON ? PYTHON_TOOL("sha256", path) : sha256sum, MOST_CHECKSUM_SECONDS, &result))
        return false;
    const char *sum = result.output + (result.output[0] == '\\'); // That mark says that it has escaped the path.
    return strncmp(sum, download->sha256, strlen(download->sha256)) == 0 ||
           fail("its SHA-256 is %.64s, not %s", sum, download->sha256);
}

// The file gets its name only once it is whole and right.
static bool download_to(const Download *download, const char *address, const char *path) {
    Path partial;
    ProgramResult result;
    char bytes[32];
    snprintf(bytes, sizeof bytes, "%zu", download->bytes);
    if (!path_format(&partial, "%s.partial", path))
        return false;
    note("download  %s, from %s", format_bytes((double)download->bytes).text, address);
    const char *const curl[] = {"curl",
                                "--fail",
                                "--location",
                                "--silent",
                                "--show-error",
                                "--globoff",
                                "--retry",
                                "2",
                                "--retry-max-time",
                                "300",
                                "--connect-timeout",
                                "20",
                                "--speed-time",
                                "120",
                                "--max-filesize",
                                bytes,
                                "--output",
                                partial.text,
                                "--url",
                                address,
                                NULL};
    bool ok = run_tool(PYTHON ? PYTHON_TOOL("download", address, partial.text, bytes) : curl, MOST_DOWNLOAD_SECONDS,
                       &result) &&
              check_sha256(partial.text, download) && move_file(partial.text, path);
    if (!ok)
        unlink(partial.text);
    return ok;
}

// Commands that start together take turns, so that the file is fetched once.
static bool download_once(const Download *download, const char *address, const char *path) {
    Path folder = path_folder(path);
    if (!make_folders(folder.text))
        return false;
    int lock = open(folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock >= 0)
        (void)flock(lock, LOCK_EX); // Where the file system has no locks, the checksum still refuses a mixed file.
    bool ok = path_exists(path) || download_to(download, address, path);
    if (lock >= 0)
        close(lock);
    return ok;
}

// Hugging Face's own programs keep a large file under its SHA-256.
static bool is_in_hubs_cache(const Download *download, Path *path) {
    const char *cache = variable("HF_HUB_CACHE"), *own = variable("HF_HOME"), *shared = variable("XDG_CACHE_HOME");
    const char *name = path_name(download->repository), *root = cache    ? cache
                                                                : own    ? own
                                                                : shared ? shared
                                                                         : variable("HOME");
    const char *below = cache ? "" : own ? "/hub" : shared ? "/huggingface/hub" : "/.cache/huggingface/hub";
    Path found;
    bool has_copy = root &&
                    path_format(&found, "%s%s/models--%.*s--%s/blobs/%s", root, below,
                                (int)(name - download->repository - 1), download->repository, name, download->sha256) &&
                    path_exists(found.text) && check_sha256(found.text, download);
    *path = has_copy ? found : *path;
    return has_copy;
}

static bool may_download(void) {
    const char *offline = variable("HF_HUB_OFFLINE");
    return !offline || !is_listed("1 on yes true", offline, strlen(offline)) ||
           fail("HF_HUB_OFFLINE is set; unset it to allow a download");
}

bool fetch_weights(const Download *download, Path *path) {
    const char *file = download->release_file, *mirror = variable(file ? "TRAINER_GITHUB" : "HF_ENDPOINT");
    Path folder, host, address;
    if (!find_cache(&folder) ||
        !path_format(path, "%s/%s%s", folder.text, file ? file : path_name(download->repository),
                     file ? "" : ".safetensors") ||
        !path_without_end_slashes(&host, mirror ? mirror
                                         : file ? "https://github.com"
                                                : "https://huggingface.co") ||
        !path_format(&address, "%s/%s/%s/%s/%s", host.text, download->repository,
                     file ? "releases/download" : "resolve", download->revision, file ? file : "model.safetensors"))
        return false;
    if (path_exists(path->text))
        return check_sha256(path->text, download) ||
               fail("%s: this is not the published file: %s. Delete it to download it again, or name it with --weights "
                    "to use it anyway",
                    path->text, error_message());
    return (!file && is_in_hubs_cache(download, path)) ||
           (may_download() && download_once(download, address.text, path->text)) ||
           fail("cannot download the weights: %s\nCheck the network and the free disk space. Or download this on "
                "another computer:\n    %s\n"
                "and save it here as\n    %s\nYou can also keep it anywhere, and name it with --weights.%s",
                error_message(), address.text, path->text,
                file ? " Or use --from resnet18, whose weights come from another site." : "");
}
