/* What a pod and its containers are called. */
#pragma once

/* A pod's name is this and the run's id. */
#define POD_PREFIX "cordon-"
#define POD_CONTAINER "sandbox"
#define STORE_CONTAINER "store"
