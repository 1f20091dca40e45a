#include "base/parse_json.h"

#include <pthread.h>
#include <stdbool.h>

cJSON *dd_parse_json(const char *text, const char **stop)
{
    /* Every parse writes cJSON's one global error position, even a parse that succeeds. */
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    cJSON *root = cJSON_ParseWithOpts(text, stop, true);
    pthread_mutex_unlock(&lock);
    return root;
}
