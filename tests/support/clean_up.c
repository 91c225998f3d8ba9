/* Asks the PMIx server, which runs outside any container, to delete a file when this process ends. */
#include <pmix.h>
#include <stdio.h>

int main(int count, char **words) {
    pmix_proc_t self;
    pmix_info_t request, *results = NULL;
    size_t result_count = 0;
    if (PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS) return 1;
    PMIx_Info_load(&request, PMIX_REGISTER_CLEANUP, words[1], PMIX_STRING);
    printf("asked: %d\n", PMIx_Job_control(NULL, 0, &request, 1, &results, &result_count));
    return PMIx_Finalize(NULL, 0);
}
