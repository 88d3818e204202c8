/* The lines of info/problems that only inference can supply. */
#include "infer/chat/trial.h"
#include "infer/infer.h"
#include "infer/model/model.h"

void infer_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings)
{
    /* After an error the loader would only tell of the same fault again. */
    if (findings->n_found[GGUF_ERROR] == 0)
        infer_model_check(snapshot, findings);
    infer_try_templates(snapshot, findings);
}
